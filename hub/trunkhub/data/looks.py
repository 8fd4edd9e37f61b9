"""What a model would not see of a set's images, judged by a few of them."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image

from trunkhub.console import log
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError, decoding, open_image, upright_size
from trunkhub.data.modes import is_deep, to_rgb
from trunkhub.data.preprocessing import Preprocessing

_PROBES = 24
_FEWEST_LEVELS = 32


def warn_of_losses(images: ImageSet, preprocessing: Preprocessing) -> None:
    for warning in losses(images, preprocessing):
        log.warning("%s", warning)


def losses(images: ImageSet, preprocessing: Preprocessing) -> Iterator[str]:
    """Say if the crop drops most of a typical image, or 8 bits most of its values."""
    opened = list(_probes(images))
    if (lost := _cropped(opened, preprocessing)) > 0.5:
        yield (
            f"the centre crop drops {lost:.0%} of a typical image; to keep all of it, use the crop "
            "mode squash or border, or an image size of the same shape"
        )
    if not (images.pixel_range or preprocessing.pixel_range):
        with suppress(UnreadableImageError), decoding("an image"):
            yield from _narrow_range([image for image in opened if is_deep(image)])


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


def _narrow_range(deep: list[Image.Image]) -> Iterator[str]:
    levels = [np.ptp(np.asarray(to_rgb(image))) + 1.0 for image in deep]
    if deep and np.median(levels) < _FEWEST_LEVELS:
        bounds = np.array([np.nanpercentile(np.asarray(image), (0.1, 99.9)) for image in deep])
        if (low := bounds.min()) < (high := bounds.max()):
            yield (
                f"images of more than 8 bits keep only {np.median(levels):.0f} grey levels; "
                f"add ::pixel_range={low:.5g}:{high:.5g} to the data"
            )
