"""Computing the parts of an embedding job, in one process or as one of several."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from trunkhub.core.console import progress
from trunkhub.core.errors import as_option
from trunkhub.core.hardware import GPU, Device
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.resolver import open_data
from trunkhub_export.acceleration import accelerate
from trunkhub_export.arrays import Ints, l2_normalize
from trunkhub_export.embedding.parts import Parts
from trunkhub_export.running.cache import Block, FeatureCache, concatenate_blocks, extractor_key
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
    is_cached = cache.held
    wanted = np.concatenate([parts.rows(start) for start in starts])
    compute_rows = partial(_computed, cache, extractor, settings)
    # Batches do not end where parts do. What is left of the last batch begins the next part.
    leftover: Block = np.empty(0, np.int64), np.empty((0, extractor.num_features), np.float32)
    with (
        progress(label or "", done + len(wanted), done=done, show=label is not None) as advance,
        closing(compute_rows(wanted[~is_cached[wanted]])) as batches,
    ):
        for start in starts:
            part_rows = parts.rows(start)
            cached_rows = part_rows[is_cached[part_rows]]
            last_uncached = part_rows[~is_cached[part_rows]].max(initial=-1)

            gathered = [leftover]
            while _last_row(gathered[-1]) < last_uncached:
                batch = next(batches, None)
                if batch is None:  # the last images were unreadable, and were skipped
                    break
                gathered.append(batch)
                advance(len(batch[0]))
            gathered += cache.read(part_rows)
            gathered_rows = np.concatenate([rows for rows, _ in gathered])
            evicted = np.setdiff1d(cached_rows, gathered_rows)  # by a trimming of the cache
            if len(evicted):
                gathered += compute_rows(evicted)
            advance(len(cached_rows))

            rows, features = concatenate_blocks(gathered)
            order = np.argsort(rows)
            in_part, beyond = np.split(order, [np.count_nonzero(rows <= part_rows[-1])])
            leftover = rows[beyond], features[beyond]
            embeddings = features[in_part]
            if settings["normalize"]:
                embeddings = l2_normalize(embeddings)
            parts.write(start, rows[in_part], embeddings)


def compute_shard(
    *,
    model: str,
    load_options: dict[str, Any],
    backend_options: dict[str, Any],
    gpus: int,
    data: str,
    split: str | None,
    parts_folder: str,
    part_size: int,
    starts: list[int],
    settings: Settings,
) -> None:
    """Compute this rank's share of the parts. The ranks never need to talk."""
    rank = int(os.environ["RANK"])
    world_size = int(os.environ["WORLD_SIZE"])
    device: Device = GPU if gpus else "cpu"
    extractor = load_extractor(model, device=device, gpu=rank % max(1, gpus), **load_options)
    extractor = accelerate(extractor, **backend_options)
    parts = Parts(Path(parts_folder), select_images(open_data(data), split), part_size)
    label = f"Embedding (first of {world_size} shards)" if rank == 0 else None
    compute(extractor, parts, starts[rank::world_size], settings, label)


def _last_row(block: Block) -> int:
    rows, _ = block
    return int(rows.max(initial=-1))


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
        remedy = f"fix it, or add {as_option('skip_unreadable', True)}"
        raise UnreadableImageError(f"{error}; {remedy}") from error
