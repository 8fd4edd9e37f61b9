"""Heat maps of the evidence for a prediction, by covering parts of the image in turn.

Occlusion needs nothing but forward passes, so it explains the very file that is deployed, be it
an int8 export or a gallery.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike, atomic_write, make_folder
from trunkhub.data.images import HEAT_MAP_SUFFIX, ImageLike, load_image
from trunkhub_export.arrays import Floats
from trunkhub_serve.answers import Prediction
from trunkhub_serve.predictor import Predictor

_CELLS = 8  # along each side; a cover hides two by two of them
_LONGEST_SIDE = 768
_RED = (255, 40, 0)
_MOST_OPAQUE = 0.65


def heat_map(predictor: Predictor, image: ImageLike, label: str) -> Floats:
    """Measure how much each part of an image speaks for a class.

    Args:
        predictor: What `load_predictor` returned.
        image: A path, a file's contents, a PIL image or a uint8 array.
        label: One of the predictor's classes.

    Returns:
        An 8 x 8 grid over the whole image: how far the class's log-odds fall when a cell is hidden.
    """
    if label not in predictor.classes:
        raise InputError(f"the model has no class {label!r}")
    pixels = np.asarray(_shrunk(predictor, image))
    rows = np.linspace(0, pixels.shape[0], _CELLS + 1).round().astype(int)
    columns = np.linspace(0, pixels.shape[1], _CELLS + 1).round().astype(int)
    corners = [(top, left) for top in range(_CELLS - 1) for left in range(_CELLS - 1)]

    # The image's own typical colour adds less that is new than black or grey would.
    colour = np.median(pixels, axis=(0, 1))
    covered = np.repeat(pixels[None], 1 + len(corners), axis=0)  # the first stays whole
    for copy, (top, left) in zip(covered[1:], corners, strict=True):
        copy[rows[top] : rows[top + 2], columns[left] : columns[left + 2]] = colour
    logits = predictor.head(predictor.extractor(covered))
    odds = _log_odds(logits, list(predictor.classes).index(label))

    falls = np.zeros((_CELLS, _CELLS))
    covers = np.zeros((_CELLS, _CELLS))
    for fall, (top, left) in zip(odds[0] - odds[1:], corners, strict=True):
        falls[top : top + 2, left : left + 2] += fall
        covers[top : top + 2, left : left + 2] += 1
    # A cell at the edge has fewer covers, so a plain mean would pull every peak there.
    return falls / np.sqrt(4 * covers)


class HeatMapFolder:
    """Writes each image with its heat map, under the image's own name."""

    def __init__(self, folder: PathLike, predictor: Predictor) -> None:
        self._folder = make_folder(Path(folder).expanduser())
        log.info("Writing heat maps to %s", self._folder)
        self._predictor = predictor
        self._names: set[Path] = set()

    def add(self, predictions: Sequence[Prediction], images: Iterable[ImageLike]) -> None:
        for prediction, image in zip(predictions, images, strict=True):
            photo = _shrunk(self._predictor, image)
            heat = heat_map(self._predictor, photo, prediction.label)
            with atomic_write(self._target(prediction.path or "image")) as tmp:
                _overlay(photo, heat).save(tmp, "PNG")

    def _target(self, path: str) -> Path:
        """Stay inside the folder whatever the path, and give equal names a number."""
        parts = [part for part in PurePosixPath(path).parts if part not in ("/", "..")]
        base = self._folder.joinpath(*(part.replace(":", "") for part in parts))
        target = base.with_name(f"{base.name}{HEAT_MAP_SUFFIX}")
        if target in self._names:
            target = base.with_name(f"{base.name}.{len(self._names)}{HEAT_MAP_SUFFIX}")
        self._names.add(target)
        return target


def _shrunk(predictor: Predictor, image: ImageLike) -> Image.Image:
    photo = load_image(image, pixel_range=predictor.extractor.preprocessing.pixel_range)
    if max(photo.size) <= _LONGEST_SIDE:
        return photo
    return ImageOps.contain(photo, (_LONGEST_SIDE, _LONGEST_SIDE))


def _log_odds(logits: Floats, output: int) -> Floats:
    """Unlike a probability, the odds still move when the model is sure."""
    others = np.delete(logits, output, axis=1)
    return logits[:, output] - (np.logaddexp.reduce(others, axis=1) if others.size else 0)


def _overlay(photo: Image.Image, heat: Floats) -> Image.Image:
    evidence = heat.clip(min=0) / max(float(heat.max()), 1e-9)
    opacity = Image.fromarray((255 * _MOST_OPAQUE * evidence**2).astype(np.uint8))
    opacity = opacity.resize(photo.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", photo.size, _RED), photo, opacity)
