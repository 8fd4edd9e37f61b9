"""The feature cache: no image goes through the same extractor twice.

Each extractor (model, runtime, variant and preprocessing) has a folder of shards, and a shard
maps hashes of image files to features. So other splits, class filters and copies of a data set
reuse what is there, an edited image is noticed, and an interrupted run loses half a minute.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from trunkhub import ImageSet, InputError
from trunkhub.core.cache import (
    cache_folder,
    cache_location,
    feature_limit,
    optional_write,
    trim_features,
)
from trunkhub.core.console import log, progress
from trunkhub.core.files import atomic_write
from trunkhub.data.digests import Digests
from trunkhub.formats.versions import hash_of
from trunkhub_export.arrays import Floats, Ints, Mask, blocks
from trunkhub_export.running.extractor import Extractor

FORMAT = 1
_SHARD_ROWS = 8192
_SHARD_BYTES = 2**24
_SHARD_SECONDS = 30
_MEMORY_BYTES = 2**30

Block = tuple[Ints, Floats]
"""Rows, and their features."""


@dataclass(frozen=True)
class Features:
    """Images and their features, row for row."""

    images: ImageSet
    values: Floats
    """Shape (N, D). Past a gibibyte it is mapped from a file instead of held in memory."""

    @property
    def labels(self) -> Ints:
        return self.images.labels

    def __len__(self) -> int:
        return len(self.images)


def extractor_key(extractor: Extractor) -> str:
    """Hash all that decides which features an image gets."""
    model = [*extractor.identity, extractor.runtime, extractor.variant]
    return hash_of([model, extractor.preprocessing.model_dump(mode="json")])[:32]


class FeatureCache:
    """What the cache holds of some images for one `extractor_key`."""

    def __init__(self, key: str, images: ImageSet, digests: Digests | None = None) -> None:
        self.images = images
        self.digests = images.digests() if digests is None else digests
        pixel_range = images.range_for()
        self._folder = _root() / (hash_of([key, pixel_range])[:32] if pixel_range else key)
        self._shards = sorted(self._folder.glob("[!.]*.safetensors"))
        self._shard_of = np.full(len(images), -1)  # -1 for an image that no shard holds
        self._row_in_shard = np.full(len(images), -1)
        order = np.argsort(self.digests)
        sorted_digests = self.digests[order]
        for number, path in enumerate(self._shards):
            with _unless_damaged(path), safe_open(path, framework="np") as shard:
                shard_digests = shard.get_tensor("digests").view("S16")[:, 0]
                shard_rows, positions = _join(shard_digests, sorted_digests)
                self._shard_of[order[positions]] = number
                self._row_in_shard[order[positions]] = shard_rows
                if len(shard_rows):
                    _mark_used(path)

    @property
    def held(self) -> Mask:
        return self._shard_of >= 0

    def read(self, rows: Ints) -> Iterator[Block]:
        """Yield the features of those of these rows that are still held, a shard at a time."""
        numbers = self._shard_of[rows]
        for number in np.unique(numbers[numbers >= 0]).tolist():
            wanted = rows[numbers == number]
            values = _read_shard(self._shards[number], self._row_in_shard[wanted])
            if values is not None:
                yield wanted, values

    def compute(
        self, extractor: Extractor, rows: Ints, *, batch_size: int, skip_unreadable: bool
    ) -> Generator[Block, None, None]:
        """Yield the features of these rows in order, and keep them."""
        stream = extractor.stream(
            self.images.subset(rows), batch_size=batch_size, skip_unreadable=skip_unreadable
        )
        unsaved: list[Block] = []
        last_saved = time.monotonic()
        try:
            for indices, values in stream:
                _check_finite(values, self.images, rows[indices], extractor.name)
                if feature_limit():
                    unsaved.append((rows[indices], values))
                yield rows[indices], values
                is_full = sum(values.nbytes for _, values in unsaved) >= _SHARD_BYTES
                if is_full or time.monotonic() - last_saved > _SHARD_SECONDS:
                    self.save(unsaved)
                    unsaved = []
                    last_saved = time.monotonic()
        finally:
            self.save(unsaved)

    def save(self, computed: Sequence[Block]) -> None:
        if not computed:
            return
        rows, values = concatenate_blocks(computed)
        # A file that was edited after it was hashed may have given either version's features.
        digests = self.digests[rows]
        kept = (digests != b"") & (digests == self.images.subset(rows).digests())
        tensors = {
            "digests": digests[kept].view(np.uint8).reshape(-1, 16),
            # safetensors writes the memory as it lies, which for channels last is another order.
            "features": np.ascontiguousarray(values[kept]),
        }
        name = hashlib.sha256(digests[kept].tobytes()).hexdigest()[:32]
        if kept.any():
            _store(self._folder / f"{name}.safetensors", tensors)


def concatenate_blocks(parts: Sequence[Block]) -> Block:
    rows, values = zip(*parts, strict=True)
    return np.concatenate(rows), np.concatenate(values)


def extract(
    extractor: Extractor, images: ImageSet, *, batch_size: int = 64, skip_unreadable: bool = False
) -> Features:
    """Return the features of `images`, computing only those that the cache lacks."""
    cache = FeatureCache(extractor_key(extractor), images)
    table = _FeatureTable(cache)
    missing = np.flatnonzero(~table.filled)
    if len(missing):
        log.info("Computing the features of %d images with %s", len(missing), extractor.name)
        with progress("Features", len(images), done=len(images) - len(missing)) as advance:
            for rows, values in cache.compute(
                extractor, missing, batch_size=batch_size, skip_unreadable=skip_unreadable
            ):
                table.put(rows, values)
                advance(len(rows))
    if not table.filled.any():
        raise InputError(f"none of the {len(images)} images can be read, such as {images.path(0)}")
    return table.features(images)


def cached(key: str, images: ImageSet) -> Features | None:
    """Return the features that the cache holds of `images` for an `extractor_key`, if any."""
    table = _FeatureTable(FeatureCache(key, images))
    return table.features(images) if table.filled.any() else None


def count_missing(extractor: Extractor, images: ImageSet) -> int:
    """Count the images whose features `extract` would have to compute."""
    return int((~FeatureCache(extractor_key(extractor), images).held).sum())


def remember(extractor: Extractor, features: Features) -> None:
    """Store features that are known to be the extractor's, such as an adapter's of cached ones."""
    cache = FeatureCache(extractor_key(extractor), features.images)
    for part in blocks(len(features), _SHARD_ROWS):
        cache.save([(np.arange(len(features))[part], features.values[part])])


def memoized(
    name: str, function: Callable[..., dict[str, NDArray[Any]]], *arguments: NDArray[Any] | int
) -> dict[str, NDArray[Any]]:
    """Call a function of features, or read what it gave for the same `name` and the same bytes."""
    digest = hashlib.sha256(name.encode())
    for array in map(np.ascontiguousarray, arguments):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    path = _root() / f"{digest.hexdigest()[:32]}.safetensors"
    with _unless_damaged(path):
        result = load(path.read_bytes())
        _mark_used(path)
        return result
    result = function(*arguments)
    _store(path, result)
    return result


def _read_shard(path: Path, rows: Ints) -> Floats | None:
    """Read only the span that holds these rows. Return None if the shard is gone or damaged."""
    first = int(rows.min())
    last = int(rows.max())
    with _unless_damaged(path), safe_open(path, framework="np") as shard:
        return shard.get_slice("features")[first : last + 1][rows - first]
    return None


def _mark_used(path: Path) -> None:
    if os.access(path, os.W_OK):
        os.utime(path)  # the limit removes the oldest first


def _store(path: Path, tensors: dict[str, NDArray[Any]]) -> None:
    if feature_limit():
        with optional_write():
            with atomic_write(path) as tmp:
                tmp.write_bytes(save(tensors))
            trim_features()


class _FeatureTable:
    """An (N, D) array that is filled in any order and learns its width from the first rows."""

    def __init__(self, cache: FeatureCache) -> None:
        self.filled: Mask = np.zeros(len(cache.images), bool)
        self.values: Floats = np.empty((len(cache.images), 0), np.float32)
        for block in cache.read(np.arange(len(cache.images))):
            self.put(*block)

    def put(self, rows: Ints, values: Floats) -> None:
        if not self.values.size:
            self.values = _allocate(len(self.filled), values.shape[1])
        self.values[rows] = values
        self.filled[rows] = True

    def features(self, images: ImageSet) -> Features:
        if self.filled.all():
            return Features(images, self.values)
        rows = np.flatnonzero(self.filled)
        for part in blocks(len(rows), _SHARD_ROWS):  # close the gaps without a second array
            self.values[part] = self.values[rows[part]]
        return Features(images.subset(rows), self.values[: len(rows)])


def _join(keys: Digests, ordered: Digests) -> tuple[Ints, Ints]:
    """Return all pairs (i, j) with keys[i] == ordered[j]. Duplicate images repeat in `ordered`."""
    starts = np.searchsorted(ordered, keys)
    counts = np.searchsorted(ordered, keys, "right") - starts
    # Key i gives counts[i] pairs. This numbers them 0, 1, ... within each key.
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.repeat(np.arange(len(keys)), counts), np.repeat(starts, counts) + within


def _allocate(count: int, width: int) -> Floats:
    if 4 * count * width <= _MEMORY_BYTES:
        return np.empty((count, width), np.float32)
    with tempfile.TemporaryFile(dir=cache_folder("features")) as file:  # the map outlives its name
        return np.asarray(np.memmap(file, np.float32, "w+", shape=(count, width)))


@contextmanager
def _unless_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):  # never kept, or trimmed or cleared since
        pass
    except (SafetensorError, OSError):
        log.warning("Ignoring the damaged cache file %s", path)


def _check_finite(values: Floats, images: ImageSet, rows: Ints, model: str) -> None:
    broken = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if len(broken):
        raise InputError(
            f"{model} gives NaN or infinite features for {images.path(rows[broken[0]])}; "
            "its training diverged, or it overflows in half precision"
        )


def _root() -> Path:
    return cache_location("features", f"v{FORMAT}")
