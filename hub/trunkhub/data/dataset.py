"""Sets of labelled images, whatever they are stored in."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.images import UnreadableImageError, load_image
from trunkhub.data.listing import NO_SPLIT, Reader, split_name
from trunkhub.errors import InputError, first_line
from trunkhub.formats.results import DataRecord

UNLABELLED = -1
_FINGERPRINTED_FILES = 256


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """Images in a fixed order, such as one split. Get one from a `Dataset`."""

    labels: NDArray[np.int64]
    """Each image's index into `classes`, or -1 if it has no label."""
    classes: tuple[str, ...]
    domain_labels: NDArray[np.int64]
    """Each image's index into `domains`, or -1 if it has no domain."""
    domains: tuple[str, ...]
    groups: NDArray[np.int64]
    """Equal for images that no drawn split may part, such as one patient's; -1 for none."""
    rows: NDArray[np.int64]
    """Each image's place in the source, which tells whether two subsets share it."""
    _reader: Reader
    _paths: pa.Array

    def __repr__(self) -> str:
        return f"<ImageSet of {len(self)} images in {len(self.classes)} classes>"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        """Return an RGB image and its label, as a PyTorch data set does."""
        return self.image(index), int(self.labels[index])

    def path(self, index: int) -> str:
        """Return an image's name within its source."""
        return self._paths[int(self.rows[index])].as_py()

    def paths(self) -> Iterator[str]:
        """Yield every image's name, much faster than calling `path` for each."""
        for start in range(0, len(self), 65536):
            yield from self._paths.take(self.rows[start : start + 65536]).to_pylist()

    def read(self, index: int) -> bytes:
        """Return an image's file contents."""
        try:
            return self._reader.read(int(self.rows[index]))
        except OSError as error:
            cause = first_line(error)
            raise UnreadableImageError(f"cannot read {self.path(index)}: {cause}") from error

    def image(self, index: int) -> Image.Image:
        """Return an image, decoded to RGB."""
        return load_image(self.read(index), name=self.path(index))

    def subset(self, chosen: NDArray[np.integer] | NDArray[np.bool_]) -> "ImageSet":
        """Return the images at some indices, or where a mask is true."""
        return replace(
            self,
            labels=self.labels[chosen],
            domain_labels=self.domain_labels[chosen],
            groups=self.groups[chosen],
            rows=self.rows[chosen],
        )

    def labels_in(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Return each image's index into other classes, such as a model's, by name; else -1."""
        return renumber(self.labels, self.classes, classes)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every path and class name, and of the contents of 256 evenly spaced files.

        It is the same wherever the source is copied, and takes seconds on ImageNet.
        """
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        digest.update(self.labels.astype("<i8").tobytes())
        for path in self.paths():
            digest.update(path.encode() + b"\0")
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
    spec: str
    """The DATA string that opens the same data in any process. It may hold a local path."""
    images: ImageSet
    """Every image, in the source's order."""
    splits: Mapping[str, ImageSet]
    """`train` and `test`, and `val` if the source has all three."""
    notes: tuple[str, ...] = ()
    """How any split that the source lacks was made, and how the source was narrowed."""
    class_sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The `base`, `val` and `novel` classes of a few-shot data set; otherwise empty."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.images.classes

    @property
    def domains(self) -> tuple[str, ...]:
        return self.images.domains

    def split(self, name: str) -> ImageSet:
        """Return a split, or raise an error that lists the ones there are."""
        if (images := self.splits.get(split_name(name) or name)) is None:
            have = ", ".join(self.splits) or "none"
            raise InputError(
                " ".join([f"{self.name} has no {name} split (it has: {have}).", *self.notes])
            )
        return images

    def split_names(self) -> list[str]:
        """Return the split of each of `images`, or `none` for one that is in no split."""
        places = np.full(len(self.images), -1)
        for place, part in enumerate(self.splits.values()):
            places[np.isin(self.images.rows, part.rows)] = place
        names = (*self.splits, NO_SPLIT)
        return [names[place] for place in places.tolist()]

    def labelled(self, name: str) -> ImageSet:
        """Return a split for training or scoring, where every image needs a label."""
        if len(self.classes) < 2:
            found = f"only the class {self.classes[0]!r}" if self.classes else "no labels"
            raise InputError(
                f"{self.name} has {found}, but two classes or more are needed; "
                "keep each class in a folder of its own, or name a label column with ::label="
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


def renumber(
    labels: NDArray[np.int64], old: Sequence[str], new: Sequence[str]
) -> NDArray[np.int64]:
    """Turn indices into `old` into indices of the same names in `new`, or -1 where it has none."""
    places = {name: index for index, name in enumerate(new)}
    # The extra last entry is the one that -1 picks.
    return np.array([*(places.get(name, UNLABELLED) for name in old), UNLABELLED], np.int64)[labels]
