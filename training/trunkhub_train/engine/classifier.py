"""Writes a trained linear head into whatever a timm architecture has for a classifier."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub.errors import InputError
from trunkhub.models.features import PooledFeatures


@torch.no_grad()
def install_head(model: Any, weight: Tensor, bias: Tensor | None) -> None:
    """Make the model's output `features @ weight.T + bias`."""
    for norm in (part for part in _parts(model) if isinstance(part, _BatchNorm)):
        norm.reset_parameters()
        assert norm.running_var is not None
        norm.running_var -= norm.eps  # now the identity
    if isinstance(auxiliary := getattr(model, "aux_head", None), nn.Linear):
        for parameter in auxiliary.parameters():  # VOLO adds this head's output to its own
            parameter.zero_()
    layers = _layers(model)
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
    return all(layer.bias is not None for layer in _layers(model))


@torch.no_grad()
def check_head_fits(model: Any, input_size: tuple[int, ...], num_features: int) -> None:
    """Prove on a random head that the released model will compute what was trained."""
    head = nn.Linear(num_features, model.num_classes, bias=has_bias(model))
    images = torch.randn(2, *input_size)
    try:
        install_head(model.eval(), head.weight, head.bias)
        expected = head(PooledFeatures(model)(images))
        fits = (model(images) - expected).norm() <= 1e-3 * expected.norm()
    except RuntimeError:
        fits = False
    if not fits:
        raise InputError(
            f"the classifier of timm's {type(model).__name__} is not a linear map of its pooled "
            "features, so a trained head cannot be released in it; choose another architecture"
        )


def _parts(model: Any) -> list[nn.Module]:
    found = model.get_classifier()
    roots = found if isinstance(found, tuple | list) else [found]
    return [part for root in roots if root is not None for part in root.modules()]


def _layers(model: Any) -> list[nn.Linear | nn.Conv2d]:
    layers = [part for part in _parts(model) if isinstance(part, nn.Linear | nn.Conv2d)]
    return [layer for layer in layers if len(layer.weight) == model.num_classes]
