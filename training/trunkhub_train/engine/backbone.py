"""Builds the timm model of a recipe, and runs it on views."""

from dataclasses import dataclass
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from trunkhub.core import hardware
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.sizes import as_size, sides
from trunkhub.data.dataset import ImageSet
from trunkhub.data.normalise import normalise
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.models.config import architecture_of, timm_config
from trunkhub.models.factory import create_model
from trunkhub.models.features import EncoderOutput, encode, pool, preprocessing_of
from trunkhub.models.resizing import args_at_size, load_at_size
from trunkhub.models.resolver import resolve_model
from trunkhub_train.engine.cutting import SplitBackbone
from trunkhub_train.engine.finetuning import trainable_blocks
from trunkhub_train.recipes.schema import Recipe

# timm reports an argument or an image size that does not suit an architecture with any of these.
_MODEL_ARG_ERRORS = (
    TypeError,
    ValueError,
    AssertionError,
    RuntimeError,
    LookupError,
    ArithmeticError,
)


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
        """The longer side."""
        return max(self.preprocessing.input_size[1:])


def build_backbone(
    recipe: Recipe,
    classes: tuple[str, ...],
    stages: int,
    images: ImageSet | None = None,
) -> Backbone:
    """Create the model and run it once, to report a bad argument before training starts."""
    asked_size: Any = recipe.image_size or recipe.model_args.get("img_size")
    size = as_size(asked_size) if asked_size else None
    arguments: dict[str, Any] = {**recipe.model_args, "num_classes": len(classes)}
    model_args: dict[str, Any] = {}
    if size and recipe.init is None:
        arguments["pretrained_cfg_overlay"] = {"input_size": (3, *sides(size))}
    try:
        if recipe.init is None:
            architecture = str(recipe.arch)
            model: Any = create_model(architecture, **arguments)
        else:
            ref = resolve_model(recipe.init)
            architecture, model_args = architecture_of(ref)
            model = load_at_size(ref, size, **arguments)
            model_args = args_at_size(architecture, model_args, size)
        if getattr(model, "use_mlp_head", False) and "use_mlp_head" not in recipe.model_args:
            # MetaFormers classify with an MLP unless told otherwise, and our head is linear.
            linear = {"model_args": recipe.model_args | {"use_mlp_head": False}}
            return build_backbone(recipe.model_copy(update=linear), classes, stages, images)
        preprocessing = _preprocessing(model, recipe)
        if images is not None:
            preprocessing = images.with_range(preprocessing)
        output = _probe_outputs(model, preprocessing.input_size, stages)
    except InputError:
        raise
    except _MODEL_ARG_ERRORS as error:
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
    channels = tuple(stage.shape[1] for stage in output.stages)
    return Backbone(model, preprocessing, config, output.embeddings[0].shape[1], channels)


def _preprocessing(model: nn.Module, recipe: Recipe) -> Preprocessing:
    stock = preprocessing_of(model)
    changes: dict[str, Any] = {}
    if recipe.init is None:  # the rest of timm's settings belong to its own weights
        changes |= {
            "interpolation": "bicubic",
            "crop_pct": 1.0 if min(stock.input_size[1:]) <= 96 else 0.875,
            "crop_mode": "center",
            "mean": IMAGENET_DEFAULT_MEAN,
            "std": IMAGENET_DEFAULT_STD,
        }
    chosen = stock.model_copy(update=changes).with_crop_mode(recipe.crop_mode)
    return chosen.model_copy(update={"crop_pct": recipe.crop_pct or chosen.crop_pct})


def _probe_outputs(model: nn.Module, input_size: tuple[int, ...], stages: int) -> EncoderOutput:
    """Encode noise, and freeze what the features do not depend on, since DDP would wait for it."""
    output = encode(model.eval(), torch.randn(2, *input_size), stages)
    output.embeddings[0].sum().backward()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.grad is not None)
    model.zero_grad()
    return output


def _freeze(model: Any, fraction: float) -> None:
    blocks = trainable_blocks(model)
    if not blocks:
        name = type(model).__name__
        log.warning("timm does not divide %s into blocks, so all of it trains", name)
    for block in blocks[: int(fraction * len(blocks))]:
        for parameter in block:
            parameter.requires_grad_(False)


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
        self.halves: SplitBackbone | None = None
        """If set, `forward` takes what `run_frozen` made of the pixels."""

    def forward(self, pixels: Tensor) -> EncoderOutput:
        """Encode uint8 (V, N, H, W, 3). Only the first view gives stage maps."""
        if self.halves is not None:
            with hardware.autocast(pixels.device, self.autocast):
                maps = [self.halves.trained(view) for view in pixels]
                return EncoderOutput(tuple(pool(self.model, each).float() for each in maps))
        first, *others = normalise(pixels, self.preprocessing.mean, self.preprocessing.std)
        output = self.run(first, self.stages)
        other_embeddings = tuple(self.run(view).embeddings[0] for view in others)
        return EncoderOutput(output.embeddings + other_embeddings, output.stages)

    def run_frozen(self, pixels: Tensor) -> Tensor:
        """Take uint8 (N, H, W, 3) through the frozen blocks."""
        assert self.halves is not None
        with hardware.autocast(pixels.device, self.autocast):
            mean = self.preprocessing.mean
            std = self.preprocessing.std
            return self.halves.frozen(normalise(pixels, mean, std))

    def run(self, images: Tensor, stages: int = 0) -> EncoderOutput:
        """Compute under autocast, but return the weights' own precision, which the losses need."""
        weight_dtype = next(self.model.parameters()).dtype
        with hardware.autocast(images.device, self.autocast):
            output = self._encode(self.model, images.to(weight_dtype), stages)
        return output.map(lambda tensor: tensor.to(weight_dtype))


class NormalizedEncoder(nn.Module):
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
        return self.encoder.run((images - self.mean) / self.std).embeddings[0]
