"""Running a timm model as it is."""

from functools import cached_property
from typing import Any

import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trunkhub.formats.model_folder import provenance_of, weights_hash
from trunkhub.hardware import Device
from trunkhub.models.config import config_of
from trunkhub.models.factory import load_pretrained
from trunkhub.models.features import PooledFeatures, preprocessing_of
from trunkhub.models.resolver import ModelRef
from trunkhub_export.extractors.base import Extractor
from trunkhub_export.extractors.heads import linear_head
from trunkhub_export.extractors.pytorch import forward, torch_device
from trunkhub_export.metadata import ExportInfo, Floats, GraphOptions, Head


class EagerExtractor(Extractor):
    runtime = "eager"

    def __init__(self, ref: ModelRef, device: Device, gpu: int = 0) -> None:
        self._device = torch_device(device, gpu)
        self.provider = str(self._device)
        self.module = load_pretrained(ref)
        """The timm model."""
        super().__init__(describe_model(ref, self.module), ref.folder)
        self.module.to(self._device)

    @cached_property
    def head(self) -> Head | None:
        return linear_head(self.module, self._info)

    def _forward(self, batch: NDArray[Any]) -> list[Floats]:
        return forward(self._features, batch, self._device)

    def _features(self, images: Tensor) -> Tensor:
        if self._device.type == "cpu":  # where convolutions are much faster channels last
            images = images.contiguous(memory_format=torch.channels_last)
        return PooledFeatures(self.module)(images)


def describe_model(ref: ModelRef, model: nn.Module) -> ExportInfo:
    """Describe a model that is on the CPU, as a source of pooled features."""
    preprocessing = preprocessing_of(model)
    with torch.no_grad():  # no attribute gives the width for every architecture
        width = PooledFeatures(model)(torch.zeros(1, *preprocessing.input_size)).shape[1]
    return ExportInfo(
        model=ref.name,
        weights_hash=weights_hash(model.state_dict()),
        options=GraphOptions(dynamic_size=True),
        preprocessing=preprocessing,
        outputs={"embeddings": width},
        classes=_class_names(ref, model),
        provenance=provenance_of(config_of(ref), ref.name),
    )


def _class_names(ref: ModelRef, model: Any) -> tuple[str, ...] | None:
    names = model.pretrained_cfg.get("label_names")
    if names is None and ref.kind == "timm" and (subset := timm.data.infer_imagenet_subset(model)):
        names = timm.data.ImageNetInfo(subset).label_names()
    if isinstance(names, list | tuple) and len(names) == model.num_classes:
        return tuple(str(name) for name in names)
    return None
