"""Running a timm model as it is."""

import copy
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trunkhub.core.hardware import autocast, autocast_dtype, unfuse_attention
from trunkhub.formats.model_folder import Provenance
from trunkhub.models.features import embedder, pool
from trunkhub_export.arrays import Floats
from trunkhub_export.running.backends.base import Backend
from trunkhub_export.running.backends.pytorch import forward
from trunkhub_export.running.streamlining import streamlined


class EagerBackend(Backend):
    runtime = "eager"

    def __init__(
        self,
        module: nn.Module,
        provenance: Provenance | None,
        device: torch.device,
        *,
        bf16: bool = False,
    ) -> None:
        self.device = device
        self.provider = str(device)
        self.bf16 = bf16
        self.module = module.to(device)
        """The timm model."""
        self.embedder: nn.Module
        """The module from normalised images to embeddings."""
        if bf16:
            is_fitted = bool(provenance and provenance.adapter)
            self.embedder = Bfloat16Embedder(module, is_fitted=is_fitted)
        else:
            self.embedder = embedder(module, provenance)

    @property
    def has_native_bf16(self) -> bool:
        return autocast_dtype("auto", self.device) == torch.bfloat16

    def run(self, batch: NDArray[Any]) -> list[Floats]:
        return forward(self._embed, batch, self.device)

    def _embed(self, images: Tensor) -> Tensor:
        if self.device.type == "cpu":  # where convolutions are much faster channels last
            images = images.contiguous(memory_format=torch.channels_last)
        return self.embedder(images)


class Bfloat16Embedder(nn.Module):
    """The pooling stays in float32, because an adapter in it magnifies small differences."""

    def __init__(self, model: Any, *, is_fitted: bool) -> None:
        super().__init__()
        self.is_fitted = is_fitted
        self.in_float32 = model
        self.in_bf16: Any = copy.deepcopy(model)
        if next(model.parameters()).is_cpu:
            self.in_bf16 = streamlined(self.in_bf16)
            unfuse_attention(self.in_bf16)
        for layer in self.in_bf16.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.bfloat16()  # once, where autocast would in every pass

    def forward(self, images: Tensor) -> Tensor:
        with autocast(images.device, torch.bfloat16):
            unpooled = self.in_bf16.forward_features(images).float()
        if self.is_fitted:
            return self.in_float32.forward_head(unpooled)
        return pool(self.in_float32, unpooled)
