"""What a model would not see of a set's images, judged by a few of them."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image

from trunkhub.console import log
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError, decoding, open_image, upright_size
from trunkhub.data.preprocessing import Preprocessing

_PROBES = 24


def warn_of_losses(images: ImageSet, preprocessing: Preprocessing) -> None:
    for warning in losses(images, preprocessing):
        log.warning("%s", warning)


def losses(images: ImageSet, preprocessing: Preprocessing) -> Iterator[str]:
    """Say if the crop drops most of a typical image."""
    opened = list(_probes(images))
    if (lost := _cropped(opened, preprocessing)) > 0.5:
        yield (
            f"the centre crop drops {lost:.0%} of a typical image; to keep all of it, use the crop "
            "mode squash or border, or an image size of the same shape"
        )


def cropped_fraction(images: ImageSet, preprocessing: Preprocessing) -> float:
    """Return how much of a typical image's area the model does not see."""
    return _cropped(list(_probes(images)), preprocessing)


def _probes(images: ImageSet) -> Iterator[Image.Image]:
    for index in range(0, len(images), max(1, len(images) // _PROBES)):
        with suppress(UnreadableImageError), decoding(images.path(index)):
            yield open_image(images.read(index))


def _cropped(opened: list[Image.Image], preprocessing: Preprocessing) -> float:
    if preprocessing.crop_mode != "center" or not opened:
        return 0.0
    _, height, width = preprocessing.input_size
    ratios = np.array([np.divide(*upright_size(image)) for image in opened]) * height / width
    return 1 - min(1, preprocessing.crop_pct) ** 2 * float(
        np.median(np.minimum(ratios, 1 / ratios))
    )
