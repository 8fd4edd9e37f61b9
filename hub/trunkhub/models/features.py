"""What a timm model's embedding is, and how its images are prepared."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from trunkhub.core.errors import InputError
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.model_folder import Provenance


class EncoderOutput(NamedTuple):
    """What a backbone makes of one or more views of N images."""

    embeddings: tuple[Tensor, ...]
    """(N, D) for each view."""
    stages: tuple[Tensor, ...] = ()
    """The first view's maps (N, C, H, W) from the last stages, if any were asked for."""

    def tensors(self) -> tuple[Tensor, ...]:
        return self.embeddings + self.stages

    def map(self, function: Callable[[Tensor], Tensor]) -> "EncoderOutput":
        embeddings = tuple(function(view) for view in self.embeddings)
        stages = tuple(function(stage) for stage in self.stages)
        return EncoderOutput(embeddings, stages)

    @staticmethod
    def cat(parts: Sequence["EncoderOutput"]) -> "EncoderOutput":
        """Join the outputs of consecutive micro-batches."""
        views = zip(*(part.embeddings for part in parts), strict=True)
        stages = zip(*(part.stages for part in parts), strict=True)
        return EncoderOutput(tuple(map(torch.cat, views)), tuple(map(torch.cat, stages)))


def encode(model: Any, images: Tensor, stages: int = 0) -> EncoderOutput:
    """Embed normalised images (N, 3, H, W)."""
    if not stages:
        final = model.forward_features(images)
        maps = []
    elif hasattr(model, "forward_intermediates"):
        final, maps = model.forward_intermediates(images, indices=stages, norm=True)
        if final.ndim == 4 and final.shape[2:] == maps[-1].shape[2:]:
            # Take the map that the classifier pools, after any closing convolution and norm.
            maps[-1] = final
    else:
        raise InputError(f"the method needs stage maps, which timm's {type(model).__name__} lacks")
    return EncoderOutput((pool(model, final),), tuple(maps))


def pool(model: Any, final: Tensor) -> Tensor:
    """Turn what timm's `forward_features` returns into embeddings (N, D).

    The embedding is the input of timm's classifier, or the output of a projection in its place.
    """
    return model.forward_head(final, pre_logits=not has_projection(model)).flatten(1)


def mark_projection(model: Any) -> None:
    """Record that the last layer projects, as CLIP's does. A new classifier loses the mark."""
    model.get_classifier().is_projection = True


def has_projection(model: Any) -> bool:
    """Tell whether the layer in the place of timm's classifier gives the embedding."""
    return getattr(model.get_classifier(), "is_projection", False)


class PooledFeatures(nn.Module):
    """A timm model as a module from normalised images (N, 3, H, W) to embeddings (N, D)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return encode(self.model, images).embeddings[0]


def embedder(model: nn.Module, provenance: Provenance | None) -> nn.Module:
    """Return the module that computes a model's embedding: with an adapter, the model itself."""
    return model if provenance and provenance.adapter else PooledFeatures(model)


def preprocessing_of(model: nn.Module) -> Preprocessing:
    """Return the evaluation preprocessing that timm derives from a model's `pretrained_cfg`."""
    config = timm.data.resolve_model_data_config(model)
    if config["input_size"][0] != 3:
        raise InputError(f"the model takes {config['input_size'][0]} channels; trunkhub reads RGB")
    return Preprocessing(**config, pixel_range=getattr(model, "pixel_range", None))
