"""Checking, on a sample of the images, how much of them a model's centre crop cuts off."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.core.console import log
from trunkhub.core.errors import as_option
from trunkhub.core.sizes import CropMode
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError, decoding, open_image, upright_size
from trunkhub.data.preprocessing import Preprocessing

_SAMPLE_SIZE = 24
_MIN_KEPT_LENGTH = 0.79  # so 4:3 is too wide for a square, and 5:4 is not


def warn_about_cropping(images: ImageSet, preprocessing: Preprocessing) -> None:
    for warning in preprocessing_warnings(images, preprocessing):
        log.warning("%s", warning)


def preprocessing_warnings(images: ImageSet, preprocessing: Preprocessing) -> Iterator[str]:
    """Yield a warning if the centre crop drops most of a typical image."""
    opened = list(_open_sample(images))
    lost = _area_cropped_off(opened, preprocessing)
    if lost > 0.5:
        yield (
            f"the centre crop drops {lost:.0%} of a typical image; to keep all of it, use the crop "
            "mode squash or border, or an image size of the same shape"
        )


def crop_mode_for(images: ImageSet, preprocessing: Preprocessing) -> CropMode | None:
    """Return `squash` if a centre crop would cut the ends off many of these images, else None."""
    opened = list(_open_sample(images))
    if preprocessing.crop_mode != "center" or not opened:
        return None
    if np.quantile(_kept_lengths(opened, preprocessing), 0.25) >= _MIN_KEPT_LENGTH:
        return None
    message = "The images are squashed, as a crop would cut off their ends; %s chooses"
    log.info(message, as_option("crop_mode"))
    return "squash"


def _open_sample(images: ImageSet) -> Iterator[Image.Image]:
    for index in range(0, len(images), max(1, len(images) // _SAMPLE_SIZE)):
        with suppress(UnreadableImageError), decoding(images.path(index)):
            yield open_image(images.read(index))


def _area_cropped_off(opened: list[Image.Image], preprocessing: Preprocessing) -> float:
    """Return the fraction of the median image's area that the centre crop drops."""
    if preprocessing.crop_mode != "center" or not opened:
        return 0.0
    typical = float(np.median(_kept_lengths(opened, preprocessing)))
    return 1 - min(1, preprocessing.crop_pct) ** 2 * typical


def _kept_lengths(opened: list[Image.Image], preprocessing: Preprocessing) -> NDArray[np.float64]:
    """Return the part of each image's length that a crop of the model's shape can hold."""
    _, height, width = preprocessing.input_size
    ratios = np.array([np.divide(*upright_size(image)) for image in opened]) * height / width
    return np.minimum(ratios, 1 / ratios)
