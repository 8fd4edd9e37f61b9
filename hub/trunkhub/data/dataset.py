"""Sets of labelled images, whatever they are stored in."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.images import UnreadableImageError, load_image
from trunkhub.data.listing import Listing, split_name
from trunkhub.errors import InputError, first_line
from trunkhub.formats.results import DataRecord

UNLABELLED = -1
_FINGERPRINTED_FILES = 256


class ImageSet:
    """Images in a fixed order, such as one split. Get one from a `Dataset`."""

    def __init__(
        self,
        listing: Listing,
        rows: NDArray[np.int64],
        labels: NDArray[np.int64],
        classes: tuple[str, ...],
    ) -> None:
        self._listing = listing
        self._rows = rows
        self.labels = labels
        """Each image's index into `classes`, or -1 if it has no label."""
        self.classes = classes

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        """Return an RGB image and its label, as a PyTorch data set does."""
        return self.image(index), int(self.labels[index])

    def path(self, index: int) -> str:
        """Return an image's name within its source."""
        return self._listing.paths[int(self._rows[index])].as_py()

    def read(self, index: int) -> bytes:
        """Return an image's file contents."""
        try:
            return self._listing.reader.read(int(self._rows[index]))
        except OSError as error:
            cause = first_line(error)
            raise UnreadableImageError(f"cannot read {self.path(index)}: {cause}") from error

    def image(self, index: int) -> Image.Image:
        """Return an image, decoded to RGB."""
        return load_image(self.read(index), name=self.path(index))

    def subset(self, chosen: NDArray[np.integer] | NDArray[np.bool_]) -> "ImageSet":
        """Return the images at some indices, or where a mask is true."""
        return ImageSet(self._listing, self._rows[chosen], self.labels[chosen], self.classes)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every path and class name, and of the contents of 256 evenly spaced files.

        It is the same wherever the source is copied, and takes seconds on ImageNet.
        """
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        digest.update(self.labels.astype("<i8").tobytes())
        for start in range(0, len(self), 65536):
            paths = self._listing.paths.take(self._rows[start : start + 65536])
            digest.update("".join(path + "\0" for path in paths.to_pylist()).encode())
        count = min(len(self), _FINGERPRINTED_FILES)
        for position in range(count):
            try:
                digest.update(self.read(position * len(self) // count))
            except UnreadableImageError:
                digest.update(b"unreadable")
        return digest.hexdigest()


@dataclass(frozen=True)
class Dataset:
    """A source of images with its classes and splits. Get one from `open_data`."""

    name: str
    """A name that is safe to publish: never a local path."""
    images: ImageSet
    """Every image, in the source's order."""
    splits: Mapping[str, ImageSet]
    """`train` and `test`, and `val` if the source has all three."""
    notes: tuple[str, ...] = ()
    """How any split that the source lacks was made."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.images.classes

    def split(self, name: str) -> ImageSet:
        """Return a split, or raise an error that lists the ones there are."""
        if (images := self.splits.get(split_name(name) or name)) is None:
            have = ", ".join(self.splits) or "none"
            raise InputError(
                " ".join([f"{self.name} has no {name} split (it has: {have}).", *self.notes])
            )
        return images

    def labelled(self, name: str) -> ImageSet:
        """Return a split for training or scoring, where every image needs a label."""
        if len(self.classes) < 2:
            found = f"only the class {self.classes[0]!r}" if self.classes else "no labels"
            raise InputError(
                f"{self.name} has {found}, but two classes or more are needed; "
                "keep each class's images in a folder of its own"
            )
        images = self.split(name)
        if len(missing := np.flatnonzero(images.labels == UNLABELLED)):
            raise InputError(
                f"{len(missing)} {name} images of {self.name} have no label, such as "
                f"{images.path(missing[0])}; label or remove them"
            )
        return images

    def record(self, **used: ImageSet) -> DataRecord:
        """Describe the parts of this data set that a model or a result rests on."""
        parts = {name: images.fingerprint for name, images in used.items()}
        return DataRecord(
            name=self.name,
            fingerprint=hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest(),
            num_classes=len(self.classes),
            sizes={name: len(images) for name, images in used.items()},
            notes=self.notes,
        )
