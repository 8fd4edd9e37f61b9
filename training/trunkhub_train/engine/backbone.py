"""Builds the timm model of a recipe, and runs it on views."""

from dataclasses import dataclass
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import group_parameters
from torch import Tensor, nn

from trunkhub.console import log
from trunkhub.data.normalise import normalise
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.errors import InputError, first_line
from trunkhub.models.config import architecture_of, timm_config
from trunkhub.models.factory import create_model, load_pretrained
from trunkhub.models.features import PooledFeatures, preprocessing_of
from trunkhub.models.resolver import resolve_model
from trunkhub_train.recipes.schema import Recipe

# timm reports an argument or an image size that does not suit an architecture with any of these.
_MISFITS = (TypeError, ValueError, AssertionError, RuntimeError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Backbone:
    model: Any
    preprocessing: Preprocessing
    config: dict[str, Any]
    """timm's `config.json` for the model."""
    num_features: int
    stage_channels: tuple[int, ...]

    @property
    def image_size(self) -> int:
        return self.preprocessing.input_size[-1]


def build_backbone(recipe: Recipe, classes: tuple[str, ...], stages: int) -> Backbone:
    """Create the model and try it once, so that a misfit is reported before training starts."""
    size = recipe.image_size or recipe.model_args.get("img_size")
    arguments: dict[str, Any] = {**recipe.model_args, "num_classes": len(classes)}
    model_args: dict[str, Any] = {}
    if size:
        arguments["pretrained_cfg_overlay"] = {"input_size": (3, size, size)}
    try:
        if recipe.init is None:
            architecture = str(recipe.arch)
            model: Any = create_model(architecture, **arguments)
        else:
            architecture, model_args = architecture_of(ref := resolve_model(recipe.init))
            model = load_pretrained(ref, **arguments)
        if getattr(model, "use_mlp_head", False) and "use_mlp_head" not in recipe.model_args:
            # MetaFormers classify with an MLP unless told otherwise, and our head is linear.
            linear = {"model_args": recipe.model_args | {"use_mlp_head": False}}
            return build_backbone(recipe.model_copy(update=linear), classes, stages)
        preprocessing = _preprocessing(model, recipe)
        features, *maps = _try_out(model, preprocessing.input_size, stages)
    except InputError:
        raise
    except _MISFITS as error:
        raise InputError(
            f"cannot run {recipe.arch or recipe.init} with image_size={size} and "
            f"model_args={recipe.model_args}: {first_line(error)}"
        ) from error
    if recipe.freeze:
        _freeze(model, recipe.freeze)
    config = timm_config(
        model,
        architecture=architecture,
        model_args=model_args | recipe.model_args,
        preprocessing=preprocessing,
        label_names=classes,
    )
    channels = tuple(stage.shape[1] for stage in maps)
    return Backbone(model, preprocessing, config, features.shape[1], channels)


def _preprocessing(model: nn.Module, recipe: Recipe) -> Preprocessing:
    own = preprocessing_of(model)
    size = own.input_size[-1]
    changes: dict[str, Any] = {"input_size": (3, size, size)}
    if recipe.init is None:  # the rest of timm's settings belong to its own weights
        changes |= {
            "interpolation": "bicubic",
            "crop_pct": 1.0 if size <= 96 else 0.875,
            "crop_mode": "center",
            "mean": IMAGENET_DEFAULT_MEAN,
            "std": IMAGENET_DEFAULT_STD,
        }
    return own.model_copy(
        update=changes | ({"crop_pct": recipe.crop_pct} if recipe.crop_pct else {})
    )


def _try_out(model: nn.Module, input_size: tuple[int, ...], stages: int) -> list[Tensor]:
    """Encode noise, and freeze what the features do not depend on, since DDP would wait for it."""
    outputs = encode(model.eval(), torch.randn(2, *input_size), stages)
    outputs[0].sum().backward()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.grad is not None)
    model.zero_grad()
    return outputs


def _freeze(model: Any, share: float) -> None:
    """Freeze the first blocks, as timm groups them for layer-wise decay."""
    if not hasattr(model, "group_matcher"):
        log.warning(
            "timm does not divide %s into blocks, so all of it trains", type(model).__name__
        )
        return
    groups = group_parameters(model, model.group_matcher(), return_values=True)
    blocks = [group for _, group in sorted(groups.items()) if any(p.requires_grad for p in group)]
    for block in blocks[: int(share * len(blocks))]:
        for parameter in block:
            parameter.requires_grad_(False)


def encode(model: Any, images: Tensor, stages: int) -> list[Tensor]:
    """Return pooled features, followed by the maps of the last `stages` stages."""
    if not stages:
        return [PooledFeatures(model)(images)]
    if not hasattr(model, "forward_intermediates"):
        raise InputError(f"the method needs stage maps, which timm's {type(model).__name__} lacks")
    final, maps = model.forward_intermediates(images, indices=stages, norm=True)
    if final.ndim == 4 and final.shape[2:] == maps[-1].shape[2:]:
        maps[-1] = final  # after any closing convolution and norm: what the classifier pools
    return [model.forward_head(final, pre_logits=True).flatten(1), *maps]


class Encoder(nn.Module):
    """Encodes all views in one call, as DDP needs, but each by itself, as BatchNorm needs."""

    def __init__(
        self, backbone: Backbone, stages: int, autocast: torch.dtype | None, *, compiled: bool
    ) -> None:
        super().__init__()
        self.model = backbone.model
        self.preprocessing = backbone.preprocessing
        self.stages = stages
        self.autocast = autocast
        self._encode = torch.compile(encode) if compiled else encode

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Map uint8 (V, N, H, W, 3) to each view's features, then the first view's stage maps."""
        first, *others = normalise(pixels, self.preprocessing.mean, self.preprocessing.std)
        features, *maps = self.run(first, self.stages)
        return [features, *(self.run(view)[0] for view in others), *maps]

    def run(self, images: Tensor, stages: int = 0) -> list[Tensor]:
        full = next(self.model.parameters()).dtype
        with torch.autocast(images.device.type, self.autocast, self.autocast is not None):
            outputs = self._encode(self.model, images.to(full), stages)
        return [output.to(full) for output in outputs]


class UnitImages(nn.Module):
    """The backbone as a method may call it: from images in [0, 1] to features."""

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        for name in ("mean", "std"):
            values = torch.tensor(getattr(encoder.preprocessing, name))
            self.register_buffer(name, values[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder.run((images - self.mean) / self.std)[0]
