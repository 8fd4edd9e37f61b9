"""timm's entry points. timm groups models by file name, hence `module="trunkhub_small"`."""

# mypy: allow-untyped-decorators

from typing import Any

from timm.layers import BatchNormAct2d, create_conv2d
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn

from trunkhub.architectures.arpl import ArplConvNet
from trunkhub.architectures.stems import (
    SmallDenseNet,
    SmallMobileNetV2,
    SmallPreActResNet,
    SmallResNet,
)


def _cfg(first_conv: str, classifier: str) -> dict[str, Any]:
    layers = {"first_conv": first_conv, "classifier": classifier}
    return {"input_size": (3, 32, 32), "crop_pct": 1.0, **layers}


default_cfgs = generate_default_cfgs(
    {
        "resnet18_small": _cfg("conv1", "fc"),
        "resnet34_small": _cfg("conv1", "fc"),
        "resnet50_small": _cfg("conv1", "fc"),
        "resnet101_small": _cfg("conv1", "fc"),
        "preact_resnet18_small": _cfg("stem.conv", "head.fc"),
        "preact_resnet34_small": _cfg("stem.conv", "head.fc"),
        "wrn28_10": _cfg("stem.conv", "head.fc"),
        "densenet121_small": _cfg("features.conv0", "classifier"),
        "mobilenetv2_small": _cfg("conv_stem", "classifier"),
        "arpl_convnet": _cfg("stages.0.1.conv", "head.fc"),
    }
)


def _build(
    network: type[nn.Module], name: str, maps: int, pretrained: bool, options: dict[str, Any]
) -> nn.Module:
    """Build a network that has `maps` feature maps to offer."""
    features = {"out_indices": tuple(range(maps)), "feature_cls": "getter"}
    return build_model_with_cfg(network, name, pretrained, feature_cfg=features, **options)


def _resnet(block: type[nn.Module], *layers: int) -> dict[str, Any]:
    return {"block": block, "layers": layers, "zero_init_last": False}


def _preact(*layers: int, channels: tuple[int, ...] = (64, 128, 256, 512)) -> dict[str, Any]:
    kinds = {"conv_layer": create_conv2d, "norm_layer": BatchNormAct2d}
    return {"layers": layers, "channels": channels, "basic": True, "bottle_ratio": 1.0, **kinds}


@register_model
def resnet18_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-18 with a 3x3 stem and no max-pool."""
    options = _resnet(BasicBlock, 2, 2, 2, 2) | kwargs
    return _build(SmallResNet, "resnet18_small", 5, pretrained, options)


@register_model
def resnet34_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-34 with a 3x3 stem and no max-pool."""
    options = _resnet(BasicBlock, 3, 4, 6, 3) | kwargs
    return _build(SmallResNet, "resnet34_small", 5, pretrained, options)


@register_model
def resnet50_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-50 with a 3x3 stem and no max-pool."""
    options = _resnet(Bottleneck, 3, 4, 6, 3) | kwargs
    return _build(SmallResNet, "resnet50_small", 5, pretrained, options)


@register_model
def resnet101_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-101 with a 3x3 stem and no max-pool."""
    options = _resnet(Bottleneck, 3, 4, 23, 3) | kwargs
    return _build(SmallResNet, "resnet101_small", 5, pretrained, options)


@register_model
def preact_resnet18_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """Pre-activation ResNet-18, which the CDL authors' earlier code calls ResNet-18."""
    options = _preact(2, 2, 2, 2) | kwargs
    return _build(SmallPreActResNet, "preact_resnet18_small", 5, pretrained, options)


@register_model
def preact_resnet34_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """Pre-activation ResNet-34."""
    options = _preact(3, 4, 6, 3) | kwargs
    return _build(SmallPreActResNet, "preact_resnet34_small", 5, pretrained, options)


@register_model
def wrn28_10(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """WideResNet-28-10, without dropout inside its blocks."""
    options = _preact(4, 4, 4, channels=(160, 320, 640)) | {"stem_chs": 16} | kwargs
    return _build(SmallPreActResNet, "wrn28_10", 4, pretrained, options)


@register_model
def densenet121_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """DenseNet-121 with a 3x3 stem and no max-pool."""
    return _build(SmallDenseNet, "densenet121_small", 5, pretrained, kwargs)


@register_model
def mobilenetv2_small(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """MobileNetV2 without its first two strides."""
    return _build(SmallMobileNetV2, "mobilenetv2_small", 4, pretrained, kwargs)


@register_model
def arpl_convnet(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The nine-layer network of ARPL's open-set experiments."""
    return _build(ArplConvNet, "arpl_convnet", 3, pretrained, kwargs)
