"""Mixup and CutMix on uint8 pixels.

timm's version draws from NumPy's global generator and pairs images within one rank's batch, so it
would make a run depend on its workers and ranks.
"""

import numpy as np
from numpy.typing import NDArray

from trunkhub_train.recipes.schema import Mixup


def mix(
    pixels: NDArray[np.uint8],
    partners: NDArray[np.int64],
    mixup: Mixup,
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], float]:
    """Mix (V, N, H, W, 3) images with their partners. Also return the partners' share."""
    if random.random() >= mixup.probability:
        return pixels, 0.0
    if not mixup.cutmix_alpha or (mixup.alpha and random.random() < 0.5):
        share = float(random.beta(mixup.alpha, mixup.alpha))
        blend = np.float32(1 - share) * pixels + np.float32(share) * pixels[:, partners]
        return blend.round().astype(np.uint8), share
    size = np.array(pixels.shape[2:4])
    half = (size * np.sqrt(random.beta(mixup.cutmix_alpha, mixup.cutmix_alpha))).astype(int) // 2
    centre = random.integers(size)
    (top, left), (bottom, right) = np.clip([centre - half, centre + half], 0, size)
    pasted = pixels.copy()
    pasted[:, :, top:bottom, left:right] = pixels[:, partners, top:bottom, left:right]
    return pasted, float((bottom - top) * (right - left) / size.prod())
