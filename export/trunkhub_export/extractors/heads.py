"""Reading any timm classifier as one matrix over the pooled features."""

from typing import Any

import torch
from torch import Tensor, nn

from trunkhub.console import log
from trunkhub.models.features import PooledFeatures
from trunkhub_export.metadata import ExportInfo, Head


@torch.no_grad()
def linear_head(model: Any, info: ExportInfo) -> Head | None:
    """Return the head that turns `model`'s features into its logits, if there is such a matrix.

    A distilled pair is averaged, as timm does. That is exact only where both heads read the same
    features, so every head is tried against the model's own logits.
    """
    found = model.get_classifier()
    pair = found if isinstance(found, tuple) else (found,)
    if not model.num_classes or all(isinstance(part, nn.Identity | None) for part in pair):
        return None
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(2, *info.preprocessing.input_size, generator=generator)
    images = images.to(next(model.parameters()).device)
    features, logits = PooledFeatures(model)(images), model(images)
    try:
        parts = [_affine(part, features) for part in pair]
        weight, bias = (torch.stack(terms).mean(0) for terms in zip(*parts, strict=True))
        # The margin is for TF32; a head that is not linear misses by far more.
        exact = (features @ weight.T + bias - logits).abs().max() <= 5e-3 * logits.abs().max()
    except (RuntimeError, ValueError, TypeError):  # a classifier that wants maps or tokens
        exact = False
    if not exact:
        log.warning(
            "the logits of %s are not a linear function of its pooled features, so it has no head "
            "here; to classify with it, export it with '--returns logits'",
            info.model,
        )
        return None
    return Head(
        weight=weight.cpu().numpy(),
        bias=bias.cpu().numpy(),
        classes=info.classes,
        scoring=info.scoring,
    )


def _affine(classifier: nn.Module, features: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(classifier, nn.Linear | nn.Conv2d):
        weight, bias = classifier.weight.flatten(1), classifier.bias
        return weight, weight.new_zeros(len(weight)) if bias is None else bias
    # Such as BatchNorm before a linear layer: read the map off its response to each unit vector.
    units = torch.eye(features.shape[1], device=features.device)
    offset = classifier(torch.zeros_like(features))[0]
    return (classifier(units) - offset).T, offset
