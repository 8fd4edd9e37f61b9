"""Small sets of photos for galleries."""

import numpy as np
from PIL import Image


def noise(folder, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    pictures = np.random.default_rng(seed).integers(0, 255, (count, 32, 32, 3), np.uint8)
    for index, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def burst(photo, folder, count):
    """Save frames that differ from the photo by sensor noise."""
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.asarray(Image.open(photo))
    rng = np.random.default_rng(0)
    for index in range(count):
        frame = np.clip(pixels + rng.normal(0, 2, pixels.shape), 0, 255).astype(np.uint8)
        Image.fromarray(frame).save(folder / f"{photo.stem}-{index}.png")
