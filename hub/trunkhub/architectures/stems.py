"""timm's networks with stems that keep the resolution, for images of 32 to 84 pixels."""

# timm is not type-checked, so its classes count as Any.
# mypy: allow-subclassing-any

from typing import Any

from timm.layers import ClassifierHead
from timm.models import DenseNet, EfficientNet, ResNet, ResNetV2
from timm.models._efficientnet_builder import decode_arch_def
from timm.models._features import feature_take_indices
from torch import Tensor, nn


class SmallResNet(ResNet):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conv1: nn.Conv2d = _small_stem(self.conv1)
        self.maxpool = nn.Identity()
        _divide_reductions(self.feature_info, 4)


class SmallPreActResNet(ResNetV2):
    def __init__(self, global_pool: str = "avg", **kwargs: Any) -> None:
        super().__init__(global_pool=global_pool, **kwargs)
        self.stem.conv = _small_stem(self.stem.conv)
        self.stem.pool = nn.Identity()
        _divide_reductions(self.feature_info, 4)
        # A linear layer in factory_kwargs of timm's 1x1 convolution, as in the papers.
        factory_kwargs = {
            "device": self.stem.conv.weight.device,
            "dtype": self.stem.conv.weight.dtype,
        }
        self.head = ClassifierHead(
            self.num_features, self.num_classes, global_pool, self.drop_rate, **factory_kwargs
        )

    # timm's two methods count back from a fourth stage, which a WideResNet lacks.
    def forward_intermediates(
        self, x: Tensor, indices: int | list[int] | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        return super().forward_intermediates(x, self._absolute_indices(indices), *args, **kwargs)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, *args: Any, **kwargs: Any
    ) -> list[int]:
        return super().prune_intermediate_layers(self._absolute_indices(indices), *args, **kwargs)

    def _absolute_indices(self, indices: int | list[int] | None) -> list[int]:
        return feature_take_indices(len(self.feature_info), indices)[0]


class SmallDenseNet(DenseNet):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.features.conv0 = _small_stem(self.features.conv0)
        self.features.pool0 = nn.Identity()
        _divide_reductions(self.feature_info, 4)


class SmallMobileNetV2(EfficientNet):
    def __init__(self, **kwargs: Any) -> None:
        stages = (
            "ds_r1_k3_s1_c16",
            "ir_r2_k3_s1_e6_c24",  # stride 2 in the ImageNet network
            "ir_r3_k3_s2_e6_c32",
            "ir_r4_k3_s2_e6_c64",
            "ir_r3_k3_s1_e6_c96",
            "ir_r3_k3_s2_e6_c160",
            "ir_r1_k3_s1_e6_c320",
        )
        blocks = decode_arch_def([[stage] for stage in stages])
        super().__init__(blocks, **{"act_layer": nn.ReLU6, **kwargs})
        self.conv_stem: nn.Conv2d = _small_stem(self.conv_stem)
        _divide_reductions(self.feature_info, 2)


def _small_stem(stock: nn.Conv2d) -> nn.Conv2d:
    factory_kwargs: dict[str, Any] = {"device": stock.weight.device, "dtype": stock.weight.dtype}
    conv = nn.Conv2d(
        stock.in_channels, stock.out_channels, 3, padding=1, bias=False, **factory_kwargs
    )
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def _divide_reductions(feature_info: list[dict[str, Any]], factor: int) -> None:
    for feature in feature_info:
        feature["reduction"] = max(1, feature["reduction"] // factor)
