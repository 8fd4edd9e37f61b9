"""Reads and writes a linear head, whatever a timm architecture has for a classifier."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.models.features import PooledFeatures, has_projection


@torch.no_grad()
def read_head(model: Any, input_size: tuple[int, ...], name: str) -> tuple[Tensor, Tensor] | None:
    """Return the weight and bias that turn `model`'s embedding into its logits, if there are any.

    A distilled pair is averaged, as timm does. That is exact only where both heads read the same
    features, so every head is tried against the model's own logits.
    """
    if has_projection(model):
        return None
    classifier = model.get_classifier()
    heads = classifier if isinstance(classifier, tuple) else (classifier,)
    if not model.num_classes or all(isinstance(head, nn.Identity | None) for head in heads):
        return None

    generator = torch.Generator().manual_seed(0)
    images = torch.randn(2, *input_size, generator=generator)
    images = images.to(next(model.parameters()).device)
    features = PooledFeatures(model)(images)
    logits = model(images)
    try:
        weights, biases = zip(*(_affine(head, features) for head in heads), strict=True)
        weight = torch.stack(weights).mean(0)
        bias = torch.stack(biases).mean(0)
        # The margin is for TF32; a head that is not linear misses by far more.
        exact = (features @ weight.T + bias - logits).abs().max() <= 5e-3 * logits.abs().max()
    except (RuntimeError, ValueError, TypeError):  # a classifier that wants maps or tokens
        exact = False

    if not exact:
        log.warning(
            "the logits of %s are not a linear function of its pooled features, so it has no head "
            "here; to classify with it, export it with %s",
            name,
            as_option("returns", "logits"),
        )
        return None
    return weight.cpu(), bias.cpu()


@torch.no_grad()
def write_head(model: Any, weight: Tensor, bias: Tensor | None) -> None:
    """Make the model's output `features @ weight.T + bias`."""
    for norm in (part for part in _classifier_modules(model) if isinstance(part, _BatchNorm)):
        norm.reset_parameters()
        assert norm.running_var is not None
        norm.running_var -= norm.eps  # With a variance of 1 - eps the layer is the identity.

    auxiliary = getattr(model, "aux_head", None)
    if isinstance(auxiliary, nn.Linear):
        for parameter in auxiliary.parameters():  # VOLO adds this head's output to its own
            parameter.zero_()

    layers = _output_layers(model)
    # A model averages its classifiers, which read the same features or consecutive parts of them.
    widths = [layer.weight.shape[1] for layer in layers]
    if set(widths) == {weight.shape[1]}:
        parts = [weight] * len(layers)
    else:
        parts = list((weight * len(layers)).split(widths, dim=1))
    for layer, part in zip(layers, parts, strict=True):
        layer.weight.copy_(part.reshape(layer.weight.shape))
        if layer.bias is not None:
            layer.bias.copy_(torch.zeros_like(layer.bias) if bias is None else bias)


def has_bias(model: Any) -> bool:
    return all(layer.bias is not None for layer in _output_layers(model))


@torch.no_grad()
def check_head_fits(model: Any, input_size: tuple[int, ...], num_features: int) -> None:
    """Prove on a random head that the released model will compute what was trained."""
    head = nn.Linear(num_features, model.num_classes, bias=has_bias(model))
    images = torch.randn(2, *input_size)
    try:
        write_head(model.eval(), head.weight, head.bias)
        expected = head(PooledFeatures(model)(images))
        fits = (model(images) - expected).norm() <= 1e-3 * expected.norm()
    except RuntimeError:
        fits = False
    if not fits:
        raise InputError(
            f"the classifier of timm's {type(model).__name__} is not a linear map of its pooled "
            "features, so a trained head cannot be released in it; choose another architecture"
        )


def _classifier_modules(model: Any) -> list[nn.Module]:
    classifier = model.get_classifier()
    roots = classifier if isinstance(classifier, tuple | list) else [classifier]
    return [part for root in roots if root is not None for part in root.modules()]


def _output_layers(model: Any) -> list[nn.Linear | nn.Conv2d]:
    layers = [
        part for part in _classifier_modules(model) if isinstance(part, nn.Linear | nn.Conv2d)
    ]
    return [layer for layer in layers if len(layer.weight) == model.num_classes]


def _affine(classifier: nn.Module, features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weight (K, D) and the bias (K,) of a classifier of features (N, D)."""
    if isinstance(classifier, nn.Linear | nn.Conv2d):
        weight = classifier.weight.flatten(1)
        bias = weight.new_zeros(len(weight)) if classifier.bias is None else classifier.bias
        return weight, bias

    # For others, such as BatchNorm before a linear layer, b = f(0) and W[:, i] = f(e_i) - b.
    units = torch.eye(features.shape[1], device=features.device)
    offset = classifier(torch.zeros_like(features))[0]
    return (classifier(units) - offset).T, offset
