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

_FILTERS = (
    *("checkpoint_filter_fn", "checkpoint_filter_fn_classifier", "checkpoint_filter_fn_encoder"),
    *("_filter_fn", "_filter_torchvision_pretrained"),
)
_CHUNK = re.compile(r"(?<![^.])blocks\.\d+\.(?=\d+\.)")  # as DINOv2's training saves its blocks
_DEEPEST_PREFIX = 3


def converted(saved: Mapping[str, Saved], model: Any) -> dict[str, Saved]:
    """Return each copy of the backbone that the filter renames, under its prefix."""
    module = sys.modules[type(model).__module__]
    wanted = model.state_dict().keys()
    found: dict[str, Saved] = {}
    for prefix in _prefixes(saved, len(wanted) // 2):
        tensors = {k.removeprefix(prefix): v for k, v in saved.items() if k.startswith(prefix)}
        state = {
            key if key in wanted else _CHUNK.sub("blocks.", key): v.read()
            for key, v in tensors.items()
        }
        for name in filter(module.__dict__.__contains__, _FILTERS):
            with suppress(Exception):  # a filter fails in any way on a layout that it does not know
                state = getattr(module, name)(dict(state), model)
                break
        if 2 * len(wanted & state.keys()) > len(wanted) and state.keys() != tensors.keys():
            found |= {prefix + key: _held(tensor) for key, tensor in state.items()}
    return found or _from_transformers(saved, wanted)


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
    return {key: _held(tensor) for key, tensor in best.items()}


def _prefixes(saved: Mapping[str, Saved], least: int) -> list[str]:
    ends = (
        (key, dot.end()) for key in saved for dot in list(re.finditer(r"\.", key))[:_DEEPEST_PREFIX]
    )
    counts = Counter(key[:end] for key, end in ends)
    return ["", *(prefix for prefix, count in counts.items() if count > least)]


def _held(tensor: Tensor) -> Saved:
    return Saved(tuple(tensor.shape), lambda: tensor)
