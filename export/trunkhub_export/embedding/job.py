"""`embed`: any DATA through any MODEL into one file."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Unpack

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike, output_file
from trunkhub.core.hardware import MPS, check_process_count, count_gpus
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.looks import warn_about_cropping
from trunkhub.data.resolver import open_data
from trunkhub_export.acceleration import accelerate, backend_options
from trunkhub_export.embedding.parts import Parts, open_parts
from trunkhub_export.embedding.table import (
    EmbeddingsInfo,
    refuse_to_replace,
    write_embeddings,
)
from trunkhub_export.embedding.worker import Settings, compute, compute_shard, select_images
from trunkhub_export.options import EmbedOptions
from trunkhub_export.running.extractor import Extractor
from trunkhub_export.running.loading import load_extractor, uncropped_mode


def embed(
    model: PathLike | Extractor,
    data: PathLike | Dataset,
    out: PathLike,
    **options: Unpack[EmbedOptions],
) -> Path:
    """Write the embedding of every image, in the data's order.

    Memory does not grow with the number of images. After an interruption, the same call resumes.

    Args:
        model: Any MODEL, or an extractor.
        data: Any DATA. Labels are optional.
        out: A `.parquet` or `.npy` file.
        **options: Any of `EmbedOptions`.

    Returns:
        The file's path.
    """
    options = with_defaults(EmbedOptions, options)
    split = options["split"]
    image_size = options["image_size"]
    crop_mode = options["crop_mode"]
    device = options["device"]
    nproc = options["nproc"]
    overwrite = options["overwrite"]

    path = output_file(out, ".parquet", ".npy")
    if path.suffix.lower() == ".parquet":
        import_module("pyarrow")  # so that the runtime says what it lacks before the work
    for option, value in (("batch_size", options["batch_size"]), ("nproc", nproc)):
        if value is not None and value < 1:
            raise InputError(f"{as_option(option)} must be at least 1, not {value}")
    if isinstance(model, Extractor) and nproc not in (None, 1):
        raise InputError("an extractor lives in one process; give nproc a model's name or path")
    dataset = open_data(data)
    images = select_images(dataset, split)

    load = partial(
        load_extractor, model, device=device, tensorrt=options["tensorrt"], image_size=image_size
    )
    extractor = load(crop_mode=crop_mode)
    if crop_mode is None and not isinstance(model, Extractor):
        crop_mode = uncropped_mode(extractor, images)
        if crop_mode:
            extractor = load(crop_mode=crop_mode)
    extractor = accelerate(
        extractor, precision=options["precision"], runtime=options["runtime"], images=images
    )
    warn_about_cropping(images, extractor.preprocessing)
    info = _describe(extractor, dataset, images, options["normalize"])
    if not overwrite:
        refuse_to_replace(path, info)

    gpus = 0 if extractor.on_cpu else count_gpus()
    settings = Settings(
        normalize=options["normalize"],
        batch_size=options["batch_size"],
        skip_unreadable=options["skip_unreadable"],
    )
    log.info("Embedding %d images with %s on %s", len(images), extractor.name, extractor.provider)
    with open_parts(path, info, images, overwrite) as parts:
        missing = parts.missing(allow_gaps=options["skip_unreadable"])
        done = len(images) - sum(len(parts.rows(start)) for start in missing)
        if done:
            log.info("Resuming after %d images", done)

        processes = min(nproc or gpus, len(missing))
        if processes > 1 and not isinstance(model, Extractor):
            from trunkhub.core.launch import launch  # which imports torch

            if device == MPS:
                check_process_count(device, processes)
            backend = backend_options(extractor)
            del extractor  # its GPU is needed by the first process
            launch(
                compute_shard,
                processes,
                model=os.fspath(model),
                load_options={
                    "tensorrt": options["tensorrt"],
                    "image_size": image_size,
                    "crop_mode": crop_mode,
                },
                backend_options=backend,
                gpus=gpus,
                data=dataset.spec,
                split=split,
                parts_folder=str(parts.folder),
                part_size=parts.size,
                starts=missing,
                settings=settings,
            )
        elif missing:
            compute(extractor, parts, missing, settings, "Embedding", done)

        if not overwrite:
            refuse_to_replace(path, info)  # the name may have been taken meanwhile
        _finish(path, info, parts)
    return path


def _describe(
    extractor: Extractor, dataset: Dataset, images: ImageSet, normalize: bool
) -> EmbeddingsInfo:
    return EmbeddingsInfo(
        model=extractor.name,
        weights_hash=extractor.weights_hash,
        config_hash=extractor.config_hash,
        runtime=extractor.runtime,
        variant=extractor.variant,
        preprocessing=extractor.preprocessing,
        num_features=extractor.num_features,
        normalized=normalize or extractor.variant_fields.returns == "unit",
        data=dataset.record(images=images),
    )


def _finish(path: Path, info: EmbeddingsInfo, parts: Parts) -> None:
    images = parts.images
    count = parts.count()
    if not count:
        parts.discard()
        raise InputError(f"none of the images in {info.data.name} can be read")
    if count < len(images):
        log.warning("%d of %d images could not be read", len(images) - count, len(images))
    write_embeddings(path, info, images, parts, count)
