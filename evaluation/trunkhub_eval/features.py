"""The feature cache: no image goes through the same extractor twice.

Each extractor (weights, runtime, variant and preprocessing) has a folder of shards, and a shard
maps hashes of image files to features. So other splits, class filters and copies of a data set
reuse what is there, an edited image is noticed, and an interrupted run loses half a minute.
"""

import hashlib
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from trunkhub import ImageSet, InputError, UnreadableImageError
from trunkhub.console import log, progress
from trunkhub.files import cache_dir, make_folder, staged
from trunkhub_eval.arrays import Floats, Ints, Mask, blocks
from trunkhub_export import Extractor

FORMAT = 1
_SHARD_ROWS = 8192
_SHARD_SECONDS = 30
_MEMORY_BYTES = 2**30
_REHASHED_IMAGES = 200_000

Digests = NDArray[np.bytes_]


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
    preprocessing = extractor.preprocessing.model_dump(mode="json")
    identity = [extractor.weights_hash, extractor.runtime, extractor.variant, preprocessing]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def extract(
    extractor: Extractor, images: ImageSet, *, batch_size: int = 64, skip_unreadable: bool = False
) -> Features:
    """Return the features of `images`, computing only those that the cache lacks."""
    folder, digests = _root() / extractor_key(extractor), _digests(images)
    table = _Table(len(images))
    table.load(folder, digests)
    if len(missing := np.flatnonzero(~table.filled)):
        stream = extractor.stream(
            images.subset(missing), batch_size=batch_size, skip_unreadable=skip_unreadable
        )
        log.info("Computing the features of %d images with %s", len(missing), extractor.name)
        with progress("Features", len(images), done=len(images) - len(missing)) as advance:
            unsaved, since = missing[:0], time.monotonic()
            for indices, values in stream:
                rows = missing[indices]
                _check_finite(values, images, rows, extractor.name)
                table.put(rows, values)
                unsaved = np.concatenate([unsaved, rows])
                if len(unsaved) >= _SHARD_ROWS or time.monotonic() - since > _SHARD_SECONDS:
                    _save(folder, digests[unsaved], table.values[unsaved])
                    unsaved, since = missing[:0], time.monotonic()
                advance(len(rows))
            _save(folder, digests[unsaved], table.values[unsaved])
    if not table.filled.any():
        raise InputError(f"none of the {len(images)} images can be read, such as {images.path(0)}")
    return table.features(images)


def cached(key: str, images: ImageSet) -> Features | None:
    """Return the features that the cache holds of `images` for an `extractor_key`, if any."""
    table = _Table(len(images))
    table.load(_root() / key, _digests(images))
    return table.features(images) if table.filled.any() else None


class _Table:
    """An (N, D) array that is filled in any order and learns its width from the first rows."""

    def __init__(self, count: int) -> None:
        self.filled: Mask = np.zeros(count, bool)
        self.values: Floats = np.empty((count, 0), np.float32)

    def put(self, rows: Ints, values: Floats) -> None:
        if not self.values.size:
            self.values = _allocate(len(self.filled), values.shape[1])
        self.values[rows] = values
        self.filled[rows] = True

    def load(self, folder: Path, digests: Digests) -> None:
        order = np.argsort(digests)
        ordered = digests[order]
        for path in sorted(folder.glob("[!.]*.safetensors")):
            try:
                with safe_open(path, framework="np") as shard:
                    held, places = _join(shard.get_tensor("digests").view("S16")[:, 0], ordered)
                    if not self.filled[order[places]].all():
                        self.put(order[places], shard.get_tensor("features")[held])
            except (SafetensorError, OSError):
                log.warning("Ignoring the damaged cache file %s", path)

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
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.repeat(np.arange(len(keys)), counts), np.repeat(starts, counts) + within


def _allocate(count: int, width: int) -> Floats:
    if 4 * count * width <= _MEMORY_BYTES:
        return np.empty((count, width), np.float32)
    with tempfile.TemporaryFile(dir=make_folder(_root())) as file:  # the map outlives its name
        return np.asarray(np.memmap(file, np.float32, "w+", shape=(count, width)))


def _save(folder: Path, digests: Digests, values: Floats) -> None:
    if len(digests):
        name = hashlib.sha256(digests.tobytes()).hexdigest()[:32]
        tensors = {"digests": digests.view(np.uint8).reshape(-1, 16), "features": values}
        with staged(folder / f"{name}.safetensors") as draft:
            save_file(tensors, draft)


def _digests(images: ImageSet) -> Digests:
    """Hash each file. A set too large to read on every call is recognised by its fingerprint."""
    if len(images) <= _REHASHED_IMAGES:
        return _read_digests(images)
    path = _root() / "digests" / images.fingerprint
    if not path.is_file() or path.stat().st_size != 16 * len(images):
        with staged(path) as draft:
            _read_digests(images).tofile(draft)
    return np.fromfile(path, "S16")


def _read_digests(images: ImageSet) -> Digests:
    def digest(index: int) -> bytes:
        try:
            return hashlib.sha256(images.read(index)).digest()[:16]
        except UnreadableImageError:
            return b""  # in no shard, so the extractor meets the image and reports it

    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(
            lambda part: [digest(index) for index in range(part.start, part.stop)],
            blocks(len(images), 2048),
        )
        return np.array([digest for part in parts for digest in part], "S16")


def _check_finite(values: Floats, images: ImageSet, rows: Ints, model: str) -> None:
    if len(broken := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        raise InputError(
            f"{model} gives NaN or infinite features for {images.path(rows[broken[0]])}; "
            "its training diverged, or it overflows in half precision"
        )


def _root() -> Path:
    return cache_dir() / "features" / f"v{FORMAT}"
