"""Checkpoints in their authors' own layouts, converted by timm's filters, or in transformers'."""

import re
import sys
from collections import Counter
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from torch import Tensor

from trunkhub.models.checkpoint_files import Saved
from trunkhub.models.transformers_weights import RENAMES, to_timm_state

# The names under which timm's model files define their checkpoint filters.
_FILTERS = (
    "checkpoint_filter_fn",
    "checkpoint_filter_fn_classifier",
    "checkpoint_filter_fn_encoder",
    "_filter_fn",
    "_filter_torchvision_pretrained",
)
_CHUNK = re.compile(r"(?<![^.])blocks\.\d+\.(?=\d+\.)")  # as DINOv2's training saves its blocks
_DEEPEST_PREFIX = 3


def converted(saved: Mapping[str, Saved], model: Any) -> dict[str, Saved]:
    """Return each copy of the backbone that the filter renames, under its prefix."""
    wanted = model.state_dict().keys()
    renamed: dict[str, Saved] = {}
    for prefix in _prefixes(saved, len(wanted) // 2):
        tensors = {k.removeprefix(prefix): v for k, v in saved.items() if k.startswith(prefix)}
        state = {}
        for key, tensor in tensors.items():
            name = key if key in wanted else _CHUNK.sub("blocks.", key)
            state[name] = tensor.read()
        state = _apply_timm_filter(state, model)

        has_most_names = 2 * len(wanted & state.keys()) > len(wanted)
        if has_most_names and state.keys() != tensors.keys():
            renamed |= {prefix + key: _as_saved(tensor) for key, tensor in state.items()}
    return renamed or _from_transformers(saved, wanted)


def _apply_timm_filter(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """Convert with the first filter of the model's module that succeeds, if any does."""
    module = sys.modules[type(model).__module__]
    for name in _FILTERS:
        if name in vars(module):
            with suppress(Exception):  # A filter may fail in any way on an unknown layout.
                return getattr(module, name)(dict(state), model)
    return state


def _from_transformers(saved: Mapping[str, Saved], wanted: Set[str]) -> dict[str, Saved]:
    """Rename as for the family of transformers' that gives most of the wanted names."""
    tensors = {key: tensor.read() for key, tensor in saved.items()}
    states = []
    for family in RENAMES:
        with suppress(LookupError, RuntimeError):  # another family's tensors
            states.append(to_timm_state(tensors, family))
    best = max(states, key=lambda state: len(wanted & state.keys()), default={})
    if 2 * len(wanted & best.keys()) <= len(wanted) or best.keys() == tensors.keys():
        return {}
    return {key: _as_saved(tensor) for key, tensor in best.items()}


def _prefixes(saved: Mapping[str, Saved], least: int) -> list[str]:
    """Return the empty prefix, and each short one that more than `least` tensors share."""
    counts: Counter[str] = Counter()
    for key in saved:
        dots = list(re.finditer(r"\.", key))[:_DEEPEST_PREFIX]
        counts.update(key[: dot.end()] for dot in dots)
    return ["", *(prefix for prefix, count in counts.items() if count > least)]


def _as_saved(tensor: Tensor) -> Saved:
    return Saved(tuple(tensor.shape), lambda: tensor)
