"""The projector and the aggregator."""

from itertools import pairwise

from torch import Tensor, nn


class Mlp(nn.Sequential):
    """Bias-free linear layers, with BatchNorm and ReLU between them unless it is `linear`."""

    def __init__(
        self, width_in: int, width: int, width_out: int, layers: int, *, linear: bool = False
    ) -> None:
        widths = [width_in, *[width] * (layers - 1), width_out]
        modules: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            if modules and not linear:
                # These heads are never evaluated, so they need no running statistics.
                modules += [nn.BatchNorm1d(inputs, track_running_stats=False), nn.ReLU(True)]
            modules.append(nn.Linear(inputs, outputs, bias=False))
        super().__init__(*modules)

    def forward(self, features: Tensor) -> Tensor:
        """Under autocast too, the output has the precision of the input."""
        output = features
        for layer in self:
            output = layer(output)
        return output.to(features.dtype)

    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in self if isinstance(layer, nn.Linear)]
