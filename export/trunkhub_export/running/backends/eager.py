"""Running a timm model as it is."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file
from torch import Tensor, nn

from trunkhub.core.hardware import (
    Device,
    autocast,
    autocast_dtype,
    resolve_device,
    unfuse_attention,
)
from trunkhub.core.sizes import CropMode, SizeLike, sides
from trunkhub.formats.model_folder import config_hash, provenance_of, weights_hash
from trunkhub.models.config import architecture_of, config_of
from trunkhub.models.factory import load_pretrained
from trunkhub.models.features import embedder, pool, preprocessing_of
from trunkhub.models.heads import read_head
from trunkhub.models.resizing import fit_image_size, load_at_size, traits_of
from trunkhub.models.resolver import ModelRef
from trunkhub.models.stored import fetch
from trunkhub_export.arrays import Floats
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo, GraphOptions
from trunkhub_export.running.backends.pytorch import forward
from trunkhub_export.running.classes import imagenet_ids
from trunkhub_export.running.extractor import Extractor
from trunkhub_export.streamlining import streamlined


class EagerExtractor(Extractor):
    runtime = "eager"

    def __init__(
        self,
        ref: ModelRef,
        device: Device,
        gpu: int = 0,
        image_size: SizeLike | None = None,
        crop_mode: CropMode | None = None,
    ) -> None:
        self._device = resolve_device(device, gpu)
        self.provider = str(self._device)
        self.module, info = load_described(ref, image_size, crop_mode)
        """The timm model."""
        super().__init__(info, ref.folder)
        self.embedder = embedder(self.module.to(self._device), info.provenance)
        """The module from normalised images to embeddings."""
        self.ref = ref
        self.resized = info.resized
        """The image size, if it is not the model's own."""

    @property
    def has_bf16(self) -> bool:
        """Whether the device computes in bfloat16 natively."""
        return autocast_dtype("auto", self._device) == torch.bfloat16

    def in_bf16(self) -> "EagerExtractor":
        """Return a twin whose backbone computes in bfloat16."""
        twin = copy.copy(self)
        is_fitted = bool(self.provenance and self.provenance.adapter)
        twin.embedder = _Bfloat16(self.module, is_fitted=is_fitted)
        twin.bf16 = True
        return twin

    @cached_property
    def head(self) -> Head | None:
        return head_of(self.ref, self.module, self._info)

    def _forward(self, batch: NDArray[Any]) -> list[Floats]:
        return forward(self._features, batch, self._device)

    def _features(self, images: Tensor) -> Tensor:
        if self._device.type == "cpu":  # where convolutions are much faster channels last
            images = images.contiguous(memory_format=torch.channels_last)
        return self.embedder(images)


class _Bfloat16(nn.Module):
    """The pooling stays in float32, because an adapter in it magnifies small differences."""

    def __init__(self, model: Any, *, is_fitted: bool) -> None:
        super().__init__()
        self.exact = model
        self.is_fitted = is_fitted
        self.reduced: Any = copy.deepcopy(model)
        if next(model.parameters()).is_cpu:
            self.reduced = streamlined(self.reduced)
            unfuse_attention(self.reduced)
        for layer in self.reduced.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.bfloat16()  # once, where autocast would in every pass

    def forward(self, images: Tensor) -> Tensor:
        with autocast(images.device, torch.bfloat16):
            final = self.reduced.forward_features(images).float()
        return self.exact.forward_head(final) if self.is_fitted else pool(self.exact, final)


def load_described(
    ref: ModelRef, size: SizeLike | None, crop_mode: CropMode | None = None
) -> tuple[nn.Module, ExportInfo]:
    """Load a model on the CPU. At another size it keeps its hash, and is a variant of itself."""
    model = load_pretrained(ref)
    digest = weights_hash(model.state_dict())
    image_size = None if size is None else fit_image_size(size, traits_of(*architecture_of(ref)))
    if image_size and preprocessing_of(model).input_size[1:] == sides(image_size):
        image_size = None
    if image_size:
        model = load_at_size(ref, image_size)
    preprocessing = preprocessing_of(model).with_crop_mode(crop_mode)
    provenance = provenance_of(config := config_of(ref), ref.name)
    adapter = provenance and provenance.adapter
    with torch.no_grad():  # no attribute gives the width for every architecture
        width = embedder(model, provenance)(torch.zeros(1, *preprocessing.input_size)).shape[1]
    return model, ExportInfo(
        format=provenance.needed_format if provenance else 1,
        model=ref.name,
        weights_hash=digest,
        config_hash=config_hash(config),
        options=GraphOptions(dynamic_size=True),
        preprocessing=preprocessing,
        resized=image_size,
        recropped=preprocessing != preprocessing_of(model),
        outputs={"embeddings": width},
        classes=adapter.classes if adapter else _class_names(ref, model),
        provenance=provenance,
    )


def head_of(ref: ModelRef, model: nn.Module, info: ExportInfo) -> Head | None:
    """Return the model's classifier as arrays, with its classes and scoring rule."""
    if info.provenance and info.provenance.adapter:
        arrays = load_file(fetch(ref, weights=False).classes_file())
        no_bias = np.zeros(len(arrays["weight"]), np.float32)  # in format 2
        return info.head(arrays["weight"], arrays.get("bias", no_bias), arrays.get("means"))
    if (found := read_head(model, info.preprocessing.input_size, info.model)) is None:
        return None
    return info.head(*(tensor.detach().numpy() for tensor in found))


def _class_names(ref: ModelRef, model: Any) -> tuple[str, ...] | None:
    names = model.pretrained_cfg.get("label_names")
    if names is None and ref.kind == "timm":
        names = imagenet_ids(model.num_classes)
    if isinstance(names, list | tuple) and len(names) == model.num_classes:
        return tuple(str(name) for name in names)
    return None
