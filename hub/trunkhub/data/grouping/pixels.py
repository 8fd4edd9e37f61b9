"""What the pixels say: a small descriptor of an image's layout, which needs no model."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.dataset import ImageSet, map_images
from trunkhub.data.grouping.links import Closeness, Links, close_pairs
from trunkhub.data.images import UnreadableImageError, as_shown, decoding, open_image

_SIDE = 32
_FREQUENCIES = 16
_CLOSENESS = Closeness(strict=0.125, lenient=0.45, full_from=1 / 3)

_WAVES = np.arange(_FREQUENCIES)
_DCT = np.cos(np.pi * np.outer(_WAVES, np.arange(_SIDE) + 0.5) / _SIDE) / _SIDE
_DCT[0] /= np.sqrt(2)
# In photos a wave's amplitude falls with its frequency. Undoing that gives details a say.
_WHITENING = np.hypot(_WAVES[:, None], _WAVES)
_SMOOTHING = np.hanning(33) / np.hanning(33).sum()


def pixel_links(images: ImageSet) -> Links:
    """Link the images that look like shots of one object, also when mirrored or turned."""
    spectra = np.zeros((len(images), _FREQUENCIES, _FREQUENCIES), np.float16)
    for index, spectrum in map_images(images, lambda at: _spectrum(images, at), "Grouping"):
        if not isinstance(spectrum, UnreadableImageError):  # whoever uses that image reports it
            spectra[index] = spectrum
    links = [
        close_pairs(each.reshape(len(images), -1), images.labels, _CLOSENESS)
        for each in (spectra, _in_standard_pose(spectra))
    ]
    return np.concatenate(links, axis=1)


def _spectrum(images: ImageSet, index: int) -> NDArray[np.float64]:
    with decoding(images.path(index)):
        image = open_image(images.read(index))
        image.draft(None, (4 * _SIDE, 4 * _SIDE))  # a JPEG decodes much faster at a smaller size
        grey = as_shown(image, images.range_for()).convert("L")
    levels = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    # Ranks of brightness are the same at any exposure. Smoothing the histogram keeps them from
    # magnifying the noise in a plain background.
    counts = np.convolve(np.bincount(levels.ravel(), minlength=256), _SMOOTHING, "same")
    ranks = (counts.cumsum() - counts / 2)[levels]
    ranks -= ranks.mean()
    return _DCT @ ranks @ _DCT.T * _WHITENING


def _in_standard_pose(spectra: NDArray[np.float16]) -> NDArray[np.float16]:
    """Mirror and turn each image into one pose, which its mirrored and turned copies reach too."""
    across = spectra[:, 0, 1]
    down = spectra[:, 1, 0]
    odd_waves = _WAVES % 2 == 1  # mirroring changes the sign of these
    column_signs = np.where((across < 0)[:, None] & odd_waves, -1, 1).astype(np.int8)
    row_signs = np.where((down < 0)[:, None] & odd_waves, -1, 1).astype(np.int8)
    mirrored = spectra * row_signs[:, :, None] * column_signs[:, None, :]
    is_turned = np.abs(down) > np.abs(across)
    return np.where(is_turned[:, None, None], mirrored.transpose(0, 2, 1), mirrored)
