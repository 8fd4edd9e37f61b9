"""A pretrained backbone's blocks, and a cache of what the frozen ones compute."""

import time
from collections.abc import Callable
from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn

CACHE_BYTES = 4 * 2**30
_IMAGES_AT_ONCE = 16  # through the frozen blocks of a CPU, whose cache larger passes overflow


def trainable_blocks(model: Any) -> list[list[nn.Parameter]]:
    """Return the blocks from the input on, as timm groups them for layer-wise decay."""
    if not hasattr(model, "group_matcher"):
        return []
    groups = group_parameters(model, model.group_matcher(), return_values=True)
    return [group for _, group in sorted(groups.items()) if any(p.requires_grad for p in group)]


class FrozenCache:
    """The frozen blocks' output for each view of each image, kept in the host's memory."""

    def __init__(self, compute: Callable[[Tensor], Tensor]) -> None:
        self._compute = compute
        self._outputs: dict[tuple[int, ...], Tensor] = {}
        self.seconds = 0.0
        """The time spent on outputs that were not kept yet."""

    @torch.no_grad()
    def __call__(self, pixels: Tensor, keys: list[tuple[int, int]]) -> Tensor:
        """Map uint8 (V, N, H, W, 3) to (V, N, ...). A key is an image and its augmentation."""
        start = time.perf_counter()
        wanted = [(view, *key) for view in range(len(pixels)) for key in keys]
        missing = [row for row, key in enumerate(wanted) if key not in self._outputs]
        size = _IMAGES_AT_ONCE if pixels.is_cpu else len(keys)
        for first in range(0, len(missing), size):
            rows = missing[first : first + size]
            outputs = self._compute(pixels.flatten(0, 1)[rows]).cpu()
            self._outputs.update(zip((wanted[row] for row in rows), outputs, strict=True))
        self.seconds += time.perf_counter() - start
        outputs = torch.stack([self._outputs[key] for key in wanted])
        return outputs.unflatten(0, pixels.shape[:2]).to(pixels.device)
