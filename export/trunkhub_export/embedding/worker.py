"""Computing the parts of an embedding job, in one process or as one of several."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from trunkhub.core.console import progress
from trunkhub.core.hardware import GPU, Device
from trunkhub.core.sizes import CropMode, SizeLike
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.resolver import open_data
from trunkhub_export.acceleration import accelerate
from trunkhub_export.arrays import Ints, l2_normalize
from trunkhub_export.embedding.parts import Parts
from trunkhub_export.running.cache import Block, FeatureCache, extractor_key
from trunkhub_export.running.extractor import Extractor
from trunkhub_export.running.loading import load_extractor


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
    cache = FeatureCache(extractor_key(extractor), parts.images, parts.digests)
    held = cache.held
    wanted = np.concatenate([parts.rows(start) for start in starts])
    run = partial(_computed, cache, extractor, settings)
    # What a batch held beyond the end of one part begins the next.
    rest: Block = np.empty(0, np.int64), np.empty((0, extractor.num_features), np.float32)
    with (
        progress(label or "", done + len(wanted), done=done, show=label is not None) as advance,
        closing(run(wanted[~held[wanted]])) as blocks,
    ):
        for start in starts:
            own = parts.rows(start)
            gathered, last = [rest], own[~held[own]].max(initial=-1)
            while gathered[-1][0].max(initial=-1) < last and (block := next(blocks, None)):
                gathered.append(block)
                advance(len(block[0]))
            gathered += cache.read(own)
            found = np.concatenate([rows for rows, _ in gathered])
            if len(lost := np.setdiff1d(own[held[own]], found)):  # the cache was trimmed meanwhile
                gathered += run(lost)
            advance(int(held[own].sum()))
            rows, features = (np.concatenate(side) for side in zip(*gathered, strict=True))
            now, later = np.split(np.argsort(rows), [(rows <= own[-1]).sum()])
            rest = rows[later], features[later]
            parts.write(
                start,
                rows[now],
                l2_normalize(features[now]) if settings["normalize"] else features[now],
            )


def compute_shard(
    *,
    model: str,
    data: str,
    split: str | None,
    folder: str,
    size: int,
    starts: list[int],
    gpus: int,
    tensorrt: bool,
    image_size: SizeLike | None,
    crop_mode: CropMode | None,
    way: dict[str, Any],
    settings: Settings,
) -> None:
    """Compute this rank's part of the parts. The ranks never need to talk."""
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device: Device = GPU if gpus else "cpu"
    extractor = load_extractor(
        model,
        device=device,
        gpu=rank % max(1, gpus),
        tensorrt=tensorrt,
        image_size=image_size,
        crop_mode=crop_mode,
    )
    extractor = accelerate(extractor, **way)
    parts = Parts(Path(folder), select_images(open_data(data), split), size)
    label = f"Embedding (first of {world_size} shards)" if rank == 0 else None
    compute(extractor, parts, starts[rank::world_size], settings, label)


def _computed(
    cache: FeatureCache, extractor: Extractor, settings: Settings, rows: Ints
) -> Generator[Block, None, None]:
    try:
        yield from cache.compute(
            extractor,
            rows,
            batch_size=settings["batch_size"],
            skip_unreadable=settings["skip_unreadable"],
        )
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{error}; fix it, or add --skip-unreadable") from error
