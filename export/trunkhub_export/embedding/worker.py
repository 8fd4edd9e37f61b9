"""Computing the parts of an embedding job, in one process or as one of several."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from trunkhub.console import progress
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.resolver import open_data
from trunkhub.hardware import Device
from trunkhub_export.embedding.parts import Parts
from trunkhub_export.embedding.table import Block
from trunkhub_export.extractors.base import Extractor
from trunkhub_export.extractors.loading import load_extractor


class Settings(TypedDict):
    normalize: bool
    batch_size: int
    skip_unreadable: bool


def select_images(dataset: Dataset, split: str | None) -> ImageSet:
    return dataset.images if split is None else dataset.split(split)


def compute(
    extractor: Extractor,
    parts: Parts,
    starts: Sequence[int],
    settings: Settings,
    label: str | None,
    done: int = 0,
) -> None:
    """Compute the parts at `starts` from one stream, so that decoding never pauses between them."""
    blocks = _blocks(extractor, parts, starts, settings)
    total = done + sum(len(parts.rows(start)) for start in starts)
    # What a batch held beyond the end of one part begins the next.
    rows, features = np.empty(0, np.int64), np.empty((0, extractor.num_features), np.float32)
    with progress(label or "", total, done=done, show=label is not None) as advance:
        for start in starts:
            last, gathered = parts.rows(start)[-1], [(rows, features)]
            while not (gathered[-1][0] >= last).any() and (block := next(blocks, None)):
                gathered.append(block)
                advance(len(block[0]))
            rows, features = (np.concatenate(side) for side in zip(*gathered, strict=True))
            cut = np.searchsorted(rows, last, side="right")
            parts.write(start, rows[:cut], features[:cut])
            rows, features = rows[cut:], features[cut:]


def compute_share(
    *,
    model: str,
    data: str,
    split: str | None,
    folder: str,
    size: int,
    starts: list[int],
    gpus: int,
    tensorrt: bool,
    settings: Settings,
) -> None:
    """Compute this rank's share of the parts. The ranks never need to talk."""
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device: Device = "cuda" if gpus else "cpu"
    extractor = load_extractor(model, device=device, gpu=rank % max(1, gpus), tensorrt=tensorrt)
    parts = Parts(Path(folder), select_images(open_data(data), split), size)
    label = f"Embedding (first of {world_size} shares)" if rank == 0 else None
    compute(extractor, parts, starts[rank::world_size], settings, label)


def _blocks(
    extractor: Extractor, parts: Parts, starts: Sequence[int], settings: Settings
) -> Iterator[Block]:
    wanted = np.concatenate([parts.rows(start) for start in starts])
    stream = extractor.stream(
        parts.images.subset(wanted),
        batch_size=settings["batch_size"],
        skip_unreadable=settings["skip_unreadable"],
    )
    try:
        for indices, features in stream:
            if settings["normalize"]:
                lengths = np.linalg.norm(features, axis=1, keepdims=True)
                features = features / np.maximum(lengths, 1e-12)
            yield wanted[indices], features
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{error}; mend it, or add --skip-unreadable") from error
