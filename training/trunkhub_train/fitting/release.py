"""Turns a candidate into a model folder, whose classifier layer is the adapter."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save

from trunkhub import Dataset, model_info
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import CLASSES, CURVES, METRICS, RECIPE, Adapter, CandidateRecord
from trunkhub.formats.trained_on import trained_on
from trunkhub.models.config import architecture_of, timm_config
from trunkhub.models.heads import check_head_fits, write_head
from trunkhub.models.resizing import args_at_size, load_at_size
from trunkhub.models.resolver import resolve_model
from trunkhub.models.saving import save_model
from trunkhub_export.extractors.cache import Features
from trunkhub_export.head import nearest_mean_head
from trunkhub_train.fitting.adapters import LinearAdapter
from trunkhub_train.fitting.candidates import Candidate


def save_adapted(
    folder: Path,
    candidate: Candidate,
    adapter: LinearAdapter,
    train: Features,
    *,
    data: Dataset,
    init: PathLike,
    records: Sequence[CandidateRecord],
    command: str,
) -> None:
    """`train` holds the backbone's features, and `init` is the model that the user started from."""
    backbone, start = candidate.backbone, resolve_model(init)
    architecture, model_args = architecture_of(backbone.ref)
    model = load_at_size(backbone.ref, backbone.resized, num_classes=len(adapter.matrix))
    weight, bias = torch.from_numpy(adapter.matrix), torch.from_numpy(adapter.bias)
    if backbone.adapter is not None:  # the start was adapted already, so the two maps become one
        weight, bias = weight @ backbone.adapter[0], weight @ backbone.adapter[1] + bias
    with torch.random.fork_rng([]):
        check_head_fits(model, backbone.preprocessing.input_size, len(weight))
    write_head(model, weight, bias)
    config = timm_config(
        model,
        architecture=architecture,
        model_args=args_at_size(architecture, model_args, backbone.resized),
        preprocessing=backbone.preprocessing.model_copy(
            update={"pixel_range": train.images.pixel_range or backbone.preprocessing.pixel_range}
        ),
        label_names=None,
    )
    head = nearest_mean_head(adapter(train.values), train.labels, data.classes, candidate.scale)
    files = {CLASSES: save({"weight": head.weight})}
    training: dict[str, Any] = {}
    if backbone.ref != start and backbone.folder and backbone.provenance:  # fine-tuned just now
        files |= {name: (backbone.folder / name).read_bytes() for name in (RECIPE, METRICS, CURVES)}
        training = backbone.provenance.model_dump(include={"method", "cdl"})
    tag = re.sub(r"[^a-z0-9]+", "_", f"fit {data.name}".lower()).strip("_")
    save_model(
        model,
        folder,
        config,
        files=files,
        trained_on=np.concatenate([trained_on(start.folder), train.images.digests()]),
        name=f"{config['architecture']}.{tag}",
        init=start.name,
        data=data.record(train=train.images),
        scoring="cosine",
        command=command,
        adapter=Adapter(
            name=candidate.adapter_name,
            classes=head.classes or (),
            classes_sha256=hashlib.sha256(files[CLASSES]).hexdigest(),
            threshold=candidate.threshold,
            base_license=model_info(init)["license"],
            candidates=tuple(records),
        ),
        **training,
    )
