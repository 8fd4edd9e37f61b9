"""The last step of the training pipeline, which runs on the training device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def normalise(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Turn uint8 (..., H, W, 3) into normalised float32 (..., 3, H, W), channels last in memory."""
    scale = 1 / (255 * torch.tensor(std, device=pixels.device))
    shift = -255 * torch.tensor(mean, device=pixels.device) * scale
    return torch.addcmul(shift, pixels.float(), scale).movedim(-1, -3)
