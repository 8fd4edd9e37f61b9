"""The last step of the training pipeline, which runs on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_CACHED_VALUES = 1 << 17  # as float32, these fit a core's own cache


def normalise(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Turn uint8 (..., H, W, 3) into normalised float32 (..., 3, H, W), channels last in memory."""
    # (pixel / 255 - mean) / std = pixel * scale + shift, which is one fused operation.
    # Constants as long as a row of pixels let the arithmetic use vector instructions.
    width = pixels.shape[-2]
    scale = torch.tensor([1 / (255 * s) for s in std]).repeat(width)
    shift = torch.tensor([-m / s for m, s in zip(mean, std, strict=True)]).repeat(width)
    rows = pixels.reshape(-1, 3 * width)

    if pixels.is_cpu:
        # NumPy asks for huge pages, which makes a large batch twice as fast as with torch.empty.
        result = torch.from_numpy(np.empty(rows.shape, np.float32))
        step = max(1, _CACHED_VALUES // (3 * width)) * torch.get_num_threads()
        for part, source in zip(result.split(step), rows.split(step), strict=True):
            torch.addcmul(shift, part.copy_(source), scale, out=part)
    else:
        scale = scale.to(pixels.device, non_blocking=True)
        shift = shift.to(pixels.device, non_blocking=True)
        result = torch.addcmul(shift, rows, scale)
    return result.view(pixels.shape).movedim(-1, -3)
