"""Models at another image size than their own."""

import json
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.sizes import Size, SizeLike, as_size, sides, size_in_words
from trunkhub.models.config import architecture_of
from trunkhub.models.factory import load_pretrained
from trunkhub.models.features import encode
from trunkhub.models.resolver import ModelRef
from trunkhub.models.stored import fetch
from trunkhub.models.transformers import POSITIONS
from trunkhub.models.transformers_weights import resample_positions


class Traits(NamedTuple):
    """What an architecture is like, whatever its weights."""

    has_batch_norm: bool
    fixed_size: bool
    """Whether it is built for one image size, as most transformers are."""
    patch_size: int


def traits_of(architecture: str, model_args: dict[str, Any]) -> Traits:
    return _traits(architecture, json.dumps(model_args))


@cache
def _traits(architecture: str, arguments: str) -> Traits:
    model_args = json.loads(arguments)
    try:
        with torch.random.fork_rng([]):
            model = timm.create_model(architecture, **model_args | {"num_classes": 2})
    except (TypeError, ValueError, AssertionError, RuntimeError, LookupError) as error:
        raise InputError(f"cannot build {architecture}: {first_line(error)}") from error

    # NaFlex models call their patch embedding `embeds`.
    embedding = getattr(model, "patch_embed", None) or getattr(model, "embeds", None)
    patch = getattr(embedding, "patch_size", 1)
    return Traits(
        has_batch_norm=any(isinstance(module, _BatchNorm) for module in model.modules()),
        fixed_size="img_size" in model_args or model.pretrained_cfg.get("fixed_input_size", False),
        patch_size=max(patch) if isinstance(patch, tuple | list) else patch,
    )


def fit_image_size(given: SizeLike, traits: Traits) -> Size:
    """Round to a multiple of the patch size, with a warning.

    At any other size timm would drop the last rows and columns of each image.
    """
    size = as_size(given)
    patch = traits.patch_size
    fitted = as_size([max(1, round(side / patch)) * patch for side in sides(size)])
    if fitted != size:
        message = "%s px is no multiple of the %d px patches; using %s"
        log.warning(message, size_in_words(size), patch, size_in_words(fitted))
    return fitted


def load_at_size(ref: ModelRef, size: Size | None, **kwargs: Any) -> nn.Module:
    """Load a model for images of a fitted size, with position embeddings resampled."""
    if size is None:
        return load_pretrained(ref, **kwargs)
    if traits_of(*architecture_of(ref)).fixed_size:
        kwargs["img_size"] = size
    model: Any = load_pretrained(ref, **kwargs)
    model.pretrained_cfg["input_size"] = (3, *sides(size))
    if ref.kind != "timm":
        _resample_original_positions(model, ref)
    if not kwargs.get("features_only"):
        _check_runs_at(model, size, ref.name)
    return model


def _resample_original_positions(model: Any, ref: ModelRef) -> None:
    """Resample a converted ViT's position embeddings from their original grid, not twice over."""
    file = fetch(ref, weights=True).folder / POSITIONS
    if not file.is_file():
        return
    vit = getattr(model, "model", model)  # With `features_only`, timm wraps the model.
    state = vit.state_dict() | {"pos_embed": torch.from_numpy(np.load(file))}
    vit.pos_embed.data = resample_positions(state, vit.patch_embed.grid_size)


def _check_runs_at(model: nn.Module, size: Size, name: str) -> None:
    try:
        with torch.no_grad():
            encode(model, torch.zeros(1, 3, *sides(size)))
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"cannot run {name} at {size_in_words(size)} px: {first_line(error)}"
        ) from error


def args_at_size(
    architecture: str, model_args: dict[str, Any], size: Size | None
) -> dict[str, Any]:
    """Return the arguments that a saved config needs to build the architecture at a size."""
    if size and traits_of(architecture, model_args).fixed_size:
        return model_args | {"img_size": size}
    return model_args
