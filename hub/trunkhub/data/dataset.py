"""Sets of labelled images, whatever they are stored in."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.core.console import progress
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.hardware import usable_cores
from trunkhub.data.depth import check_same_scale
from trunkhub.data.digests import Digests, digests_of
from trunkhub.data.images import UnreadableImageError, load_image
from trunkhub.data.listing import NO_SPLIT, Paths, Reader, split_name
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.data.ranges import SourceRange
from trunkhub.formats.results import DataRecord
from trunkhub.formats.versions import hash_of

T = TypeVar("T")

UNLABELLED = -1
_PATHS_AT_ONCE = 65536
_IMAGES_PER_TASK = 32  # one task for each would cost more than decoding a small image


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """A sequence of images with their labels, such as one split of a `Dataset`.

    It is a map-style PyTorch data set. Images are read and decoded on demand.
    """

    labels: NDArray[np.int64]
    """Each image's index into `classes`, or -1 if it has no label."""
    classes: tuple[str, ...]
    """The class names, in label order."""
    domain_labels: NDArray[np.int64]
    """Each image's index into `domains`, or -1 if it has no domain."""
    domains: tuple[str, ...]
    """The domain names; empty if the source has none."""
    groups: NDArray[np.int64]
    """Each image's group, such as a patient, or -1. A sampled split never divides a group."""
    rows: NDArray[np.int64]
    """Each image's row in the source. It identifies the image across subsets."""
    _reader: Reader
    _paths: Paths
    _source_range: SourceRange | None = None
    pixel_range: tuple[float, float] | None = None
    """The `::pixel_range` that was given, if any. `range_for` returns the one in use."""
    groups_known: bool = False
    """Whether `groups` is complete even if it names no group, so that none need be looked for."""

    def __repr__(self) -> str:
        return f"<ImageSet of {len(self)} images in {len(self.classes)} classes>"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        """Load one sample.

        Args:
            index: The image's position in this set.

        Returns:
            The RGB image and its label.
        """
        return self.image(index), int(self.labels[index])

    @property
    def is_grouped(self) -> bool:
        """Whether the groups are stated by the source, or have been looked for."""
        return self.groups_known or bool((self.groups >= 0).any())

    def path(self, index: int) -> str:
        """Look up one image's path.

        Args:
            index: The image's position in this set.

        Returns:
            The path within the source, such as `train/cat/1.jpg`.
        """
        return self._paths[self.rows[index]]

    def paths(self) -> Iterator[str]:
        """Iterate over all paths, much faster than calling `path` for each image.

        Yields:
            Each image's path within the source, in order.
        """
        for start in range(0, len(self), _PATHS_AT_ONCE):
            rows = self.rows[start : start + _PATHS_AT_ONCE]
            yield from self._paths[rows].tolist()

    def read(self, index: int) -> bytes:
        """Read one image without decoding it.

        Args:
            index: The image's position in this set.

        Returns:
            The contents of the image file.

        Raises:
            UnreadableImageError: If the file cannot be read.
        """
        try:
            return self._reader.read(int(self.rows[index]))
        except OSError as error:
            cause = first_line(error)
            raise UnreadableImageError(f"cannot read {self.path(index)}: {cause}") from error

    def image(self, index: int) -> Image.Image:
        """Read and decode one image, as `load_image` does.

        Args:
            index: The image's position in this set.

        Returns:
            The RGB image.

        Raises:
            UnreadableImageError: If the file cannot be read or decoded.
        """
        return load_image(self.read(index), name=self.path(index), pixel_range=self.range_for())

    def range_for(self, preprocessing: Preprocessing | None = None) -> tuple[float, float] | None:
        """Find the values of these images that become black and white, if they have over 8 bits.

        Args:
            preprocessing: The preprocessing of the model that will see the images.

        Returns:
            The `::pixel_range` given, else the model's, else one worked out from the whole source.
        """
        if self.pixel_range:
            return self.pixel_range
        source_range = self._source_range.value if self._source_range else None
        if not (preprocessing and preprocessing.pixel_range):
            return source_range
        if source_range:
            check_same_scale(source_range, preprocessing.pixel_range)
        return preprocessing.pixel_range

    def with_range(self, preprocessing: Preprocessing) -> Preprocessing:
        """Add these images' pixel range to the preprocessing that a model or gallery stores.

        Args:
            preprocessing: The model's preprocessing so far.

        Returns:
            A copy with the range from `range_for`, so that later queries are scaled alike.
        """
        return preprocessing.model_copy(update={"pixel_range": self.range_for(preprocessing)})

    def subset(self, chosen: NDArray[np.integer] | NDArray[np.bool_]) -> "ImageSet":
        """Select some of the images.

        Args:
            chosen: Indices into this set, or a boolean mask over it.

        Returns:
            A set of those images, with the same classes and domains.
        """
        return replace(
            self,
            labels=self.labels[chosen],
            domain_labels=self.domain_labels[chosen],
            groups=self.groups[chosen],
            rows=self.rows[chosen],
        )

    def labels_in(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Map the labels to another list of classes, by name.

        Args:
            classes: The other class names, such as a model's.

        Returns:
            Each image's index into `classes`, or -1 if its class is not among them.
        """
        return renumber(self.labels, self.classes, classes)

    def digests(self) -> Digests:
        """Hash every image file as it is now. A file that has not changed is read only once.

        Returns:
            The first 16 bytes of each file's SHA-256, or zeros if it cannot be read.
        """
        return digests_of(self._reader, self.rows)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the class names and of every image's label, domain, path and contents.

        It does not change when the source is copied or moved.
        """
        digest = _hash_listing(self)
        digest.update(self.domain_labels.astype("<i8").tobytes())
        digest.update(self.digests().tobytes())
        digest.update(str(self.pixel_range or "").encode())
        return digest.hexdigest()


def concatenate(*parts: ImageSet) -> ImageSet:
    """Concatenate subsets of one data set's images."""
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("labels", "domain_labels", "groups", "rows")
    }
    groups_known = all(part.groups_known for part in parts)
    return replace(parts[0], groups_known=groups_known, **columns)


def _hash_listing(images: ImageSet) -> "hashlib._Hash":
    digest = hashlib.sha256(json.dumps(images.classes).encode())
    digest.update(images.labels.astype("<i8").tobytes())
    for path in images.paths():
        digest.update(path.encode() + b"\0")
    return digest


def first_fingerprint(**used: ImageSet) -> str:
    """Return the fingerprint that release 0.1 stored for these sets. It reads 256 files of each."""
    parts = {}
    for name, images in used.items():
        digest = _hash_listing(images)
        count = min(len(images), 256)
        for position in range(count):
            try:
                digest.update(images.read(position * len(images) // count))
            except UnreadableImageError:
                digest.update(b"unreadable")
        parts[name] = digest.hexdigest()
    return hash_of(parts)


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
    """How any missing split was made, and which filters were applied."""
    class_sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The `base`, `val` and `novel` classes of a few-shot data set; otherwise empty."""
    listed_classes: tuple[str, ...] = ()
    """Every class that the source names, in its order, even those without images."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in label order."""
        return self.images.classes

    @property
    def domains(self) -> tuple[str, ...]:
        """The domain names; empty if the source has none."""
        return self.images.domains

    def split(self, name: str) -> ImageSet:
        """Get a split by name.

        Args:
            name: `train`, `val` or `test`, or a synonym such as `validation`.

        Returns:
            The split's images, labelled or not.

        Raises:
            InputError: If the data set has no such split.
        """
        images = self.splits.get(split_name(name) or name)
        if images is None:
            available = ", ".join(self.splits) or "none"
            problem = f"{self.name} has no {name} split (it has: {available})."
            raise InputError(" ".join([problem, *self.notes]))
        return images

    def split_names(self) -> list[str]:
        """List the split of every image.

        Returns:
            A split name for each of `images`; `none` for an image that is in no split.
        """
        split_indices = np.full(len(self.images), -1)
        for index, part in enumerate(self.splits.values()):
            split_indices[np.isin(self.images.rows, part.rows)] = index
        names = (*self.splits, NO_SPLIT)  # The index -1 picks NO_SPLIT.
        return [names[index] for index in split_indices.tolist()]

    def labelled(self, name: str) -> ImageSet:
        """Get a split for training or evaluation, checking that it is fully labelled.

        Args:
            name: `train`, `val` or `test`, or a synonym such as `validation`.

        Returns:
            The split's images.

        Raises:
            InputError: If the split is missing, an image in it has no label, or the data set has
                fewer than two classes.
        """
        if len(self.classes) < 2:
            what_it_has = f"only the class {self.classes[0]!r}" if self.classes else "no labels"
            raise InputError(
                f"{self.name} has {what_it_has}, but two classes or more are needed; "
                "keep each class in a folder of its own, or name a label column with ::label="
            )

        images = self.split(name)
        unlabelled = np.flatnonzero(images.labels == UNLABELLED)
        if len(unlabelled):
            raise InputError(
                f"{len(unlabelled)} {name} images of {self.name} have no label, such as "
                f"{images.path(unlabelled[0])}; label or remove them"
            )
        return images

    def record(self, **used: ImageSet) -> DataRecord:
        """Describe the data that a model was trained on or a result was measured on.

        Args:
            **used: The image sets that were used, by role, such as `train=...`.

        Returns:
            The data set's name and notes, the sets' sizes, and one fingerprint of them all.
        """
        return DataRecord(
            name=self.name,
            fingerprint=hash_of({name: images.fingerprint for name, images in used.items()}),
            num_classes=len(self.classes),
            sizes={name: len(images) for name, images in used.items()},
            notes=self.notes,
        )


def renumber(
    labels: NDArray[np.int64], old: Sequence[str], new: Sequence[str]
) -> NDArray[np.int64]:
    """Turn indices into `old` into indices of the same names in `new`, or -1 where it has none."""
    new_index = {name: index for index, name in enumerate(new)}
    old_to_new = [new_index.get(name, UNLABELLED) for name in old]
    # The label -1 picks the last entry, and so stays -1.
    old_to_new.append(UNLABELLED)
    return np.array(old_to_new, np.int64)[labels]


def map_images(
    images: ImageSet, function: Callable[[int], T], title: str
) -> Iterator[tuple[int, T | UnreadableImageError]]:
    """Call `function` on each image's index, in threads, under a progress bar named `title`.

    Yields:
        Each index in order, with the function's result or the error of an unreadable image.
    """

    def task(start: int) -> list[tuple[int, T | UnreadableImageError]]:
        results: list[tuple[int, T | UnreadableImageError]] = []
        for index in range(start, min(start + _IMAGES_PER_TASK, len(images))):
            try:
                results.append((index, function(index)))
            except UnreadableImageError as error:
                # A new error has no traceback, which would keep the file's bytes in memory.
                results.append((index, UnreadableImageError(str(error))))
        return results

    threads = min(usable_cores(), 16)
    starts = range(0, len(images), _IMAGES_PER_TASK)
    # `pool.map` submits all its tasks at once, so short rounds bound the results that wait.
    tasks_per_round = 4 * threads
    with ThreadPoolExecutor(threads) as pool, progress(title, len(images)) as advance:
        for first in range(0, len(starts), tasks_per_round):
            for results in pool.map(task, starts[first : first + tasks_per_round]):
                yield from results
                advance(len(results))
