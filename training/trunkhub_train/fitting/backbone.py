"""A pretrained backbone as `fit` needs it: cut in two, and ready to take attention pooling."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from timm.models import Eva, VisionTransformer
from torch import Tensor

from trunkhub import ImageSet, Preprocessing
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import (
    Device,
    autocast,
    autocast_dtype,
    resolve_device,
    unfuse_attention,
)
from trunkhub.core.sizes import CropMode, Size, SizeLike, sides
from trunkhub.formats.model_folder import config_hash, provenance_of, weights_hash
from trunkhub.formats.versions import hash_of
from trunkhub.models.config import architecture_of, config_of
from trunkhub.models.features import pool, preprocessing_of
from trunkhub.models.resizing import args_at_size, fit_image_size, load_at_size, traits_of
from trunkhub.models.resolver import ModelRef, resolve_model
from trunkhub_export.acceleration import LEAST_COSINE
from trunkhub_export.arrays import subsample
from trunkhub_train.engine.cutting import SplitBackbone, cut_after_frozen
from trunkhub_train.engine.finetuning import trainable_blocks
from trunkhub_train.fitting import onednn
from trunkhub_train.recipes.backbone_defaults import WITH_BATCH_NORM, WITH_LAYER_NORM, Defaults

_PROBES = 8  # images on which the precision and the speed are tried
_POOLING_ARGS: dict[type, dict[str, Any]] = {
    VisionTransformer: {"global_pool": "map", "pool_include_prefix": True, "fc_norm": False},
    Eva: {"global_pool": "map", "use_fc_norm": False},
}


@dataclass(eq=False)
class Backbone:
    init: PathLike
    ref: ModelRef
    model: Any
    """The timm model without a head. Only its last blocks require gradients."""
    size: Size | None
    """The image size, if it is not the model's own."""
    preprocessing: Preprocessing
    is_cropped: bool
    defaults: Defaults
    device: torch.device
    is_fine_tuned: bool = False
    dtype: torch.dtype | None = None
    """bfloat16, if the device has it and the features survive it."""

    @property
    def name(self) -> str:
        state = "fine-tuned" if self.is_fine_tuned else "frozen"
        crop = ", centre crop" if self.is_cropped else ""
        return f"{self.ref.name}{crop}, {state}"

    @property
    def heads(self) -> int:
        """The number of heads that timm gives its attention pooling."""
        return self.model.blocks[-1].attn.num_heads if self.pooling_args else 1

    @cached_property
    def identity(self) -> str:
        """A hash of all that decides the pretrained backbone's features."""
        weights = weights_hash(self.model.state_dict())
        return hash_of([weights, config_hash(config_of(self.ref)), self.preprocessing.model_dump()])

    @cached_property
    def halves(self) -> SplitBackbone:
        """A model that cannot be cut keeps nothing but the pixels."""
        return cut_after_frozen(self.model) or SplitBackbone(
            _unchanged, self.model.forward_features
        )

    @property
    def is_cut(self) -> bool:
        return self.halves.frozen is not _unchanged

    @property
    def architecture(self) -> tuple[str, dict[str, Any]]:
        """The name and the arguments with which timm builds this backbone."""
        architecture, model_args = architecture_of(self.ref)
        return architecture, args_at_size(architecture, model_args, self.size)

    @property
    def pooling_args(self) -> dict[str, Any] | None:
        """timm's arguments for attention pooling over this backbone's tokens, if it can have it."""
        # With a norm after the pooling, the tokens lack the one that timm would put before it.
        normalises_tokens = isinstance(getattr(self.model, "fc_norm", None), torch.nn.Identity)
        return _POOLING_ARGS.get(type(self.model)) if normalises_tokens else None

    @property
    def has_last_layer(self) -> bool:
        """Whether the model's own embedding is a layer that `model` lacks, as CLIP's is."""
        config = config_of(self.ref)
        provenance = provenance_of(config, self.ref.name)
        adapter = provenance.adapter if provenance else None
        return bool(config.get("projection") or (adapter and adapter.is_last_layer))

    def prepare(self, images: ImageSet, rows: list[int]) -> Tensor:
        """Decode and normalise some images: (N, 3, H, W)."""
        return torch.from_numpy(self.preprocessing([images.read(row) for row in rows]))

    def probes(self, images: ImageSet) -> Tensor:
        return self.prepare(images, subsample(len(images), _PROBES).tolist()).to(self.device)

    def inference(self) -> AbstractContextManager[Any]:
        """Return the context in which the model runs fastest without gradients."""
        if self.dtype is None and onednn.is_faster_on(self.device):
            return onednn.OneDnnLinear()
        return autocast(self.device, self.dtype)

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> Tensor:
        with self.inference():
            return pool(self.model, self.model.forward_features(pixels)).float()

    def choose_precision(self, images: ImageSet) -> None:
        if autocast_dtype("auto", self.device) != torch.bfloat16:
            return
        probes = self.probes(images)
        exact = self.embed(probes)
        self.dtype = torch.bfloat16
        if not torch.cosine_similarity(exact, self.embed(probes)).min() >= LEAST_COSINE:
            self.dtype = None
        elif self.device.type == "cpu":
            unfuse_attention(self.model)

    def seconds_per_image(self, images: ImageSet) -> float:
        probes = self.probes(images)
        self.embed(probes[:1])  # the first pass also sets up the kernels
        began = time.monotonic()
        self.embed(probes).cpu()
        return (time.monotonic() - began) / len(probes)


def load_backbone(
    init: PathLike,
    images: ImageSet,
    *,
    size: SizeLike | None,
    crop_mode: CropMode,
    device: Device,
) -> Backbone:
    ref = resolve_model(init)
    _ = ref.timm_name  # refuses an exported file
    traits = traits_of(*architecture_of(ref))
    fitted_size = None if size is None else fit_image_size(size, traits)
    model = load_at_size(ref, None, num_classes=0)
    if fitted_size and sides(fitted_size) != preprocessing_of(model).input_size[1:]:
        model = load_at_size(ref, fitted_size, num_classes=0)
    else:
        fitted_size = None

    defaults = WITH_BATCH_NORM if traits.has_batch_norm else WITH_LAYER_NORM
    blocks = trainable_blocks(model)
    for block in blocks[: round(defaults.freeze * len(blocks))]:
        for parameter in block:
            parameter.requires_grad_(False)

    on_device = resolve_device(device)
    backbone = Backbone(
        init=init,
        ref=ref,
        model=model.to(on_device),
        size=fitted_size,
        preprocessing=images.with_range(preprocessing_of(model).with_crop_mode(crop_mode)),
        is_cropped=crop_mode == "center",
        defaults=defaults,
        device=on_device,
    )
    backbone.choose_precision(images)
    return backbone


def _unchanged(pixels: Tensor) -> Tensor:
    return pixels
