"""`embed`: any DATA through any MODEL into one file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub.console import log, progress
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.resolver import open_data
from trunkhub.errors import InputError
from trunkhub.files import PathLike, output_file
from trunkhub.hardware import Device
from trunkhub_export.embedding.parts import Parts, open_parts
from trunkhub_export.embedding.table import (
    Block,
    EmbeddingsInfo,
    refuse_to_replace,
    write_embeddings,
)
from trunkhub_export.extractors.base import BATCH_SIZE, Extractor
from trunkhub_export.extractors.loading import load_extractor
from trunkhub_export.machine import count_gpus
from trunkhub_export.metadata import Floats


def embed(
    model: PathLike | Extractor,
    data: PathLike | Dataset,
    out: PathLike,
    *,
    split: str | None = None,
    normalize: bool = False,
    batch_size: int = BATCH_SIZE,
    skip_unreadable: bool = False,
    device: Device = "auto",
    tensorrt: bool = False,
    nproc: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the embedding of every image, in the data's order, and return the file's path.

    Memory does not grow with the number of images. After an interruption, the same call resumes.

    Args:
        model: Any MODEL, or an extractor.
        data: Any DATA. Labels are optional.
        out: A `.parquet` or `.npy` file.
        split: `train`, `val` or `test`; by default every image.
        normalize: Scale each embedding to unit length.
        batch_size: Images in one forward pass.
        skip_unreadable: Leave out, with a warning, images that cannot be decoded.
        device: `auto` prefers GPUs. `cuda` without a working one is an error.
        tensorrt: Run an ONNX file through TensorRT.
        nproc: Processes to share the work among; by default one for each GPU.
        overwrite: Replace a file, or unfinished work, that another job left.
    """
    path = output_file(out, ".parquet", ".npy")
    for option, value in (("--batch-size", batch_size), ("--nproc", nproc)):
        if value is not None and value < 1:
            raise InputError(f"{option} must be at least 1, not {value}")
    if isinstance(model, Extractor) and nproc not in (None, 1):
        raise InputError("an extractor lives in one process; give nproc a model's name or path")
    dataset = open_data(data)
    images = _images(dataset, split)
    extractor = load_extractor(model, device=device, tensorrt=tensorrt)
    info = _describe(extractor, dataset, images, normalize)
    if not overwrite:
        refuse_to_replace(path, info)
    gpus = 0 if "cpu" in extractor.provider.lower() else count_gpus()
    nproc = 1 if isinstance(model, Extractor) else nproc or max(1, gpus)
    settings = {"normalize": normalize, "batch_size": batch_size, "skip": skip_unreadable}
    log.info("Embedding %d images with %s on %s", len(images), extractor.name, extractor.provider)
    with open_parts(path, info, len(images), overwrite) as parts:
        missing = parts.missing()
        if done := len(images) - sum(len(parts.rows(start)) for start in missing):
            log.info("Resuming after %d images", done)
        if isinstance(model, Extractor) or (nproc := min(nproc, len(missing))) <= 1:
            _compute(extractor, images, parts, missing, done=done, **settings)
        else:
            from trunkhub.launch import launch

            del extractor  # its GPU is needed by the first process
            source = {"model": os.fspath(model), "data": dataset.spec, "split": split}
            work = {"parts": [str(parts.folder), parts.total, parts.size], "missing": missing}
            launch(_work, nproc, **source, **work, gpus=gpus, tensorrt=tensorrt, **settings)
        _finish(path, info, images, parts)
    return path


def _images(dataset: Dataset, split: str | None) -> ImageSet:
    return dataset.images if split is None else dataset.split(split)


def _describe(
    extractor: Extractor, dataset: Dataset, images: ImageSet, normalize: bool
) -> EmbeddingsInfo:
    return EmbeddingsInfo(
        model=extractor.name,
        weights_hash=extractor.weights_hash,
        runtime=extractor.runtime,
        variant=extractor.variant,
        preprocessing=extractor.preprocessing,
        num_features=extractor.num_features,
        normalized=normalize,
        data=dataset.record(images=images),
    )


def _work(
    *,
    model: str,
    data: str,
    split: str | None,
    parts: list[Any],
    missing: list[int],
    gpus: int,
    tensorrt: bool,
    **settings: Any,
) -> None:
    """Compute one process's share of the missing parts."""
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device: Device = "cuda" if gpus else "cpu"
    extractor = load_extractor(model, device=device, gpu=rank % max(1, gpus), tensorrt=tensorrt)
    folder, total, size = parts
    images, share = _images(open_data(data), split), missing[rank::world_size]
    label = f"Embedding (1 of {world_size} processes)" if rank == 0 else None
    _compute(extractor, images, Parts(Path(folder), total, size), share, label=label, **settings)


def _compute(
    extractor: Extractor,
    images: ImageSet,
    parts: Parts,
    starts: Sequence[int],
    *,
    normalize: bool,
    batch_size: int,
    skip: bool,
    done: int = 0,
    label: str | None = "Embedding",
) -> None:
    """Compute the parts at `starts` from one stream, so that decoding never pauses between them."""
    wanted = np.concatenate([np.empty(0, np.int64), *(parts.rows(start) for start in starts)])
    stream = extractor.stream(images.subset(wanted), batch_size=batch_size, skip_unreadable=skip)
    rows, features = wanted[:0], np.empty((0, extractor.num_features), np.float32)
    with progress(label or "", done + len(wanted), done=done, show=bool(label)) as advance:
        for start in starts:
            last = parts.rows(start)[-1]
            blocks = [(rows, features)]
            while (not len(blocks[-1][0]) or blocks[-1][0][-1] < last) and (new := _next(stream)):
                blocks.append((wanted[new[0]], _unit(new[1]) if normalize else new[1]))
                advance(len(new[0]))
            rows, features = (np.concatenate(side) for side in zip(*blocks, strict=True))
            cut = np.searchsorted(rows, last, side="right")
            parts.write(start, rows[:cut], features[:cut])
            rows, features = rows[cut:], features[cut:]


def _next(stream: Iterator[Block]) -> Block | None:
    try:
        return next(stream, None)
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{error}; mend it, or add --skip-unreadable") from error


def _unit(features: Floats) -> Floats:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def _finish(path: Path, info: EmbeddingsInfo, images: ImageSet, parts: Parts) -> None:
    if not (count := parts.count()):
        parts.discard()
        raise InputError(f"none of the images in {info.data.name} can be read")
    if count < len(images):
        log.warning("%d of %d images could not be read", len(images) - count, len(images))
    write_embeddings(path, info, images, parts, count)
