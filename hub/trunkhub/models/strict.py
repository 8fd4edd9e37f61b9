"""Finds the tensors that timm passes over in silence when it adapts a model while loading.

timm builds, renames keys, loads and wraps in one call, and drops `load_state_dict`'s report.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

from trunkhub.core.errors import InputError

_POOLING = ("fc_norm.", "norm.", "attn_pool.")
"""Layers that a transformer gains or loses with another `global_pool`."""
_COUNTER = "num_batches_tracked"  # absent from old checkpoints, and unused in evaluation
_FEATURE_OPTIONS = ("features_only", "out_indices", "feature_cls")

Build = Callable[[bool, Mapping[str, Any]], nn.Module]
"""`timm.create_model` for one name. It takes `pretrained` and the other options."""


def check_complete(
    model: Any, build: Build, options: Mapping[str, Any], label: str, *, exact: bool
) -> None:
    """Refuse a backbone with tensors that were not loaded or, if `exact`, with some left over."""
    if options.get("features_only"):  # the wrapper renames and prunes the layers that were loaded
        with torch.random.fork_rng([]):
            model = build(False, {k: v for k, v in options.items() if k not in _FEATURE_OPTIONS})
    stored = _checkpoint_of(model, options.get("cache_dir"))
    if not stored:
        return
    architecture = model.pretrained_cfg["architecture"]
    head = head_prefixes(model)
    if options.get("global_pool") is not None:
        head += _POOLING

    wanted = model.state_dict().keys()
    backbone = [key for key in wanted if not key.startswith(head) and not key.endswith(_COUNTER)]
    dropped = _prefixes(model.pretrained_cfg.get("classifier"))
    if any(key not in stored or key.startswith(dropped) for key in backbone):
        missing = [key for key in _unloaded(build, options, stored) if not key.startswith(head)]
        if missing:
            raise InputError(
                f"the weights of {label} lack {some_of(missing)}, which would stay random; "
                "check the architecture, or convert the file with 'trunkhub import'"
            )

    if not exact:
        return
    head = tuple(f"{prefix.partition('.')[0]}." for prefix in head)
    spare = sorted(key for key in stored.keys() - wanted if not key.startswith(head))
    if spare:
        raise InputError(
            f"the weights of {label} hold {some_of(spare)}, which {architecture} has no place for; "
            "check the architecture and its arguments"
        )


def _checkpoint_of(model: nn.Module, cache_dir: Any) -> dict[str, Any]:
    """Return the checkpoint as timm finds it. It is empty if the model reads its own format."""
    checkpoint: dict[str, Any] = {}

    def capture(state: dict[str, Any], _: nn.Module) -> dict[str, Any]:
        checkpoint.update(state)
        return {}

    # The filter returns nothing, so the model stays as it is.
    timm.models.load_pretrained(
        model, num_classes=-1, filter_fn=capture, strict=False, cache_dir=cache_dir
    )
    return checkpoint


def _unloaded(build: Build, options: Mapping[str, Any], stored: dict[str, Any]) -> list[str]:
    """Return the tensors that timm leaves random.

    Comparing names does not tell, as timm converts some. So a checkpoint of NaN is loaded, and a
    tensor without NaN was not filled.
    """
    overlay = {**(options.get("pretrained_cfg_overlay") or {}), "source": ""}
    overlay["state_dict"] = _as_nan(stored)
    with torch.random.fork_rng([]):
        state = build(True, {**options, "pretrained_cfg_overlay": overlay}).state_dict()
    floats = {key: t for key, t in state.items() if t.is_floating_point() and t.numel()}
    return sorted(key.removeprefix("model.") for key, t in floats.items() if not t.isnan().any())


def _as_nan(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _as_nan(value) for key, value in item.items()}
    return item * torch.nan if isinstance(item, Tensor) and item.is_floating_point() else item


def some_of(names: Sequence[str]) -> str:
    """Name the first few tensors of a list."""
    listed = ", ".join(names[:3])
    return f"{listed} and {len(names) - 3} more" if len(names) > 3 else listed


def head_prefixes(model: Any) -> tuple[str, ...]:
    """Return the prefixes of the classifier's keys."""
    architecture = model.pretrained_cfg["architecture"]
    # From timm's registry, not the model's config, which could name any layer as its head.
    named = _prefixes(getattr(timm.get_pretrained_cfg(architecture), "classifier", None))
    classifier = model.get_classifier() if hasattr(model, "get_classifier") else None
    return named + _prefixes([name for name, m in model.named_modules() if m is classifier])


def _prefixes(names: str | Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        return (f"{names}.",)
    return tuple(f"{name}." for name in names or ())
