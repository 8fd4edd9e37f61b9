"""Finds the tensors that timm passes over in silence when it adapts a model while loading."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import timm
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.utils.hooks import RemovableHandle

from trunkhub.errors import InputError

_POOLING = ("fc_norm.", "norm.", "attn_pool.")
"""Layers that a transformer gains or loses with another `global_pool`."""

_this_thread = threading.local()


@dataclass
class Mismatch:
    missing: set[str] = field(default_factory=set)
    unexpected: set[str] = field(default_factory=set)


@contextmanager
def watch_loading() -> Iterator[Mismatch]:
    """Collect what `load_state_dict` reports for the modules that this thread builds in the block.

    timm builds, renames keys, loads and wraps in one call and drops that report. Comparing names
    afterwards would miss the renaming, and loading twice would double the cost.
    """
    mismatch = Mismatch()
    handles: dict[nn.Module, RemovableHandle] = {}

    def record(_: nn.Module, keys: Any) -> None:
        mismatch.missing.update(keys.missing_keys)
        mismatch.unexpected.update(keys.unexpected_keys)

    def watch(module: nn.Module) -> None:
        if module not in handles:
            handles[module] = module.register_load_state_dict_post_hook(record)

    outer, _this_thread.watch = getattr(_this_thread, "watch", None), watch
    try:
        yield mismatch
    finally:
        _this_thread.watch = outer
        for handle in handles.values():
            handle.remove()


def _on_new_child(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if watch := getattr(_this_thread, "watch", None):
        watch(parent)


# Once and for good: adding or removing a hook would break a thread that is building a module.
register_module_module_registration_hook(_on_new_child)


def check_complete(
    mismatch: Mismatch,
    model: nn.Module,
    label: str,
    architecture: str,
    options: Mapping[str, Any],
    *,
    exact: bool,
) -> None:
    """Refuse a backbone with tensors that were not loaded or, if `exact`, with some left over."""
    if not (mismatch.missing or mismatch.unexpected):
        return
    head = _head_prefixes(model, architecture)
    if options.get("global_pool") is not None:
        head += _POOLING
    missing = sorted(key for key in mismatch.missing if not key.startswith(head))
    if missing:
        raise InputError(
            f"the weights of {label} lack {some_of(missing)}, which would stay random; "
            "check the architecture, or convert the file with 'trunkhub import'"
        )
    head = tuple(f"{prefix.partition('.')[0]}." for prefix in head)
    spare = sorted(key for key in mismatch.unexpected if not key.startswith(head))
    # Some feature extractors are built without the layers after their last map.
    if spare and exact and (hasattr(model, "num_classes") or _same_blocks(spare, model)):
        raise InputError(
            f"the weights of {label} hold {some_of(spare)}, which {architecture} has no place for; "
            "check the architecture and its arguments"
        )


def some_of(names: Sequence[str]) -> str:
    """Name the first few tensors of a list."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _head_prefixes(model: Any, architecture: str) -> tuple[str, ...]:
    # From timm's registry, not the model's config, which could name any layer as its head.
    named = getattr(timm.get_pretrained_cfg(architecture), "classifier", None) or ()
    names = [named] if isinstance(named, str) else list(named)
    if hasattr(model, "get_classifier"):
        classifier = model.get_classifier()
        names += [name for name, module in model.named_modules() if module is classifier]
    return tuple(f"{name}." for name in names)


def _same_blocks(keys: Sequence[str], model: nn.Module) -> bool:
    children = {name for name, _ in getattr(model, "model", model).named_children()}
    return any(key.partition(".")[0] in children for key in keys)
