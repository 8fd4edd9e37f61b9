"""The small network of ARPL (Chen et al., 2021), which its code calls `classifier32`."""

from functools import partial
from typing import Any

import torch
from timm.layers import ClassifierHead, ConvNormAct
from timm.models import checkpoint_seq
from timm.models._features import feature_take_indices
from torch import Tensor, nn

_WIDTHS = ((64, 64, 128), (128, 128, 128), (128, 128, 128))


class ArplConvNet(nn.Module):
    """Three stages, each of channel dropout and three 3x3 convolutions, the last with stride 2.

    Unlike the reference, the classifier has a bias: the methods that classify by distance to
    learned points release those points as a linear head, which needs one.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        in_chans: int = 3,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
        channel_drop_rate: float = 0.2,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.in_chans = in_chans
        self.grad_checkpointing = False
        factory_kwargs = {"device": device, "dtype": dtype}
        activation = partial(nn.LeakyReLU, 0.2)
        self.stages = nn.Sequential()
        self.feature_info: list[dict[str, Any]] = []
        channels = in_chans
        for index, widths in enumerate(_WIDTHS):
            stage = nn.Sequential(nn.Dropout2d(channel_drop_rate))
            for width, stride in zip(widths, (1, 1, 2), strict=True):
                layer = ConvNormAct(
                    channels, width, 3, stride, act_layer=activation, **factory_kwargs
                )
                nn.init.normal_(layer.conv.weight, std=0.05)
                stage.append(layer)
                channels = width
            self.stages.append(stage)
            self.feature_info.append(
                {"num_chs": channels, "reduction": 2 ** (index + 1), "module": f"stages.{index}"}
            )
        self.num_features = channels
        self.head = ClassifierHead(channels, num_classes, global_pool, drop_rate, **factory_kwargs)
        self.head_hidden_size = self.head.num_features

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"blocks": r"^stages\.(\d+)" if coarse else r"^stages\.(\d+)\.(\d+)"}

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.grad_checkpointing = enable

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        weight = next(self.stages.parameters())
        self.head.reset(num_classes, global_pool, device=weight.device, dtype=weight.dtype)
        self.num_classes = num_classes
        self.head_hidden_size = self.head.num_features

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """Return the last map and the chosen stages' maps. No final norm exists to apply."""
        if output_fmt != "NCHW":
            raise ValueError("output_fmt must be NCHW")
        taken, last = feature_take_indices(len(_WIDTHS), indices)
        maps = []
        stages = list(self.stages)
        if stop_early:
            stages = stages[: last + 1]
        for index, stage in enumerate(stages):
            x = checkpoint_seq(stage, x) if self.grad_checkpointing else stage(x)
            if index in taken:
                maps.append(x)
        return maps if intermediates_only else (x, maps)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        taken, last = feature_take_indices(len(_WIDTHS), indices)
        del self.stages[last + 1 :]
        if prune_head:
            self.reset_classifier(0, "")
        return taken

    def forward_features(self, x: Tensor) -> Tensor:
        if self.grad_checkpointing and not torch.jit.is_scripting():  # type: ignore[attr-defined]
            return checkpoint_seq(self.stages, x)
        return self.stages(x)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits=pre_logits)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
