"""Loading a timm model with the description and the classifier that its exports would carry."""

from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn

from trunkhub.core.hardware import Device, resolve_device
from trunkhub.core.sizes import CropMode, Size, SizeLike, sides
from trunkhub.formats.model_folder import config_hash, provenance_of, weights_hash
from trunkhub.models.config import architecture_of, config_of
from trunkhub.models.factory import load_pretrained
from trunkhub.models.features import embedder, preprocessing_of
from trunkhub.models.heads import read_head
from trunkhub.models.resizing import fit_image_size, load_at_size, traits_of
from trunkhub.models.resolver import ModelRef
from trunkhub.models.stored import fetch
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo, GraphOptions
from trunkhub_export.running.backends.eager import EagerBackend
from trunkhub_export.running.classes import imagenet_ids
from trunkhub_export.running.extractor import Extractor


def load_eager(
    ref: ModelRef, device: Device, gpu: int, size: SizeLike | None, crop_mode: CropMode | None
) -> Extractor:
    torch_device = resolve_device(device, gpu)
    model, info = load_with_info(ref, size, crop_mode)
    backend = EagerBackend(model, info.provenance, torch_device)
    return Extractor(info, backend, lambda: load_head(ref, model, info), ref.folder)


def load_with_info(
    ref: ModelRef, size: SizeLike | None, crop_mode: CropMode | None = None
) -> tuple[nn.Module, ExportInfo]:
    """Load a model on the CPU. At another size it keeps its hash, and is a variant of itself."""
    model = load_pretrained(ref)
    original_hash = weights_hash(model.state_dict())
    other_size = _other_size(ref, model, size)
    if other_size:
        model = load_at_size(ref, other_size)

    preprocessing = preprocessing_of(model).with_crop_mode(crop_mode)
    config = config_of(ref)
    provenance = provenance_of(config, ref.name)
    adapter = provenance and provenance.adapter
    with torch.no_grad():  # no attribute gives the width for every architecture
        blank = torch.zeros(1, *preprocessing.input_size)
        width = embedder(model, provenance)(blank).shape[1]
    info = ExportInfo(
        format=provenance.needed_format if provenance else 1,
        model=ref.name,
        weights_hash=original_hash,
        config_hash=config_hash(config),
        options=GraphOptions(dynamic_size=True),
        preprocessing=preprocessing,
        resized=other_size,
        recropped=preprocessing != preprocessing_of(model),
        outputs={"embeddings": width},
        classes=adapter.classes if adapter else _class_names(ref, model),
        provenance=provenance,
    )
    return model, info


def load_head(ref: ModelRef, model: nn.Module, info: ExportInfo) -> Head | None:
    """Return the model's classifier as arrays, with its classes and scoring rule."""
    if info.provenance and info.provenance.adapter:
        # The classifier of a model from `fit` lies beside its weights. Format 2 has only `weight`.
        arrays = load_file(fetch(ref, weights=False).classes_file())
        no_bias = np.zeros(len(arrays["weight"]), np.float32)
        return info.head(arrays["weight"], arrays.get("bias", no_bias), arrays.get("means"))
    tensors = read_head(model, info.preprocessing.input_size, info.model)
    if tensors is None:
        return None
    weight, bias = tensors
    return info.head(weight.detach().numpy(), bias.detach().numpy())


def _other_size(ref: ModelRef, model: nn.Module, asked: SizeLike | None) -> Size | None:
    """Return the nearest size that the architecture takes, or None if that is the model's own."""
    if asked is None:
        return None
    size = fit_image_size(asked, traits_of(*architecture_of(ref)))
    return None if sides(size) == preprocessing_of(model).input_size[1:] else size


def _class_names(ref: ModelRef, model: Any) -> tuple[str, ...] | None:
    names = model.pretrained_cfg.get("label_names")
    if names is None and ref.kind == "timm":
        names = imagenet_ids(model.num_classes)
    if isinstance(names, list | tuple) and len(names) == model.num_classes:
        return tuple(str(name) for name in names)
    return None
