"""The multi-layer heads of representation methods."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class Mlp(nn.Sequential):
    """Bias-free linear layers through `widths`, with BatchNorm and ReLU between them."""

    def __init__(
        self, widths: list[int], autocast: torch.dtype | None, *, linear: bool = False
    ) -> None:
        layers: list[nn.Module] = []
        for width_in, width_out in pairwise(widths):
            if layers and not linear:
                # These heads are never evaluated, so they need no running statistics.
                layers += [nn.BatchNorm1d(width_in, track_running_stats=False), nn.ReLU(True)]
            layers.append(nn.Linear(width_in, width_out, bias=False))
        super().__init__(*layers)
        self.autocast = autocast

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, self.autocast, self.autocast is not None):
            output = features
            for layer in self:
                output = layer(output)
        return output.to(features.dtype)

    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in self if isinstance(layer, nn.Linear)]
