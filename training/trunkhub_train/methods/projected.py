"""The base of methods that compare two views after a projector."""

from itertools import pairwise
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from trunkhub import hardware
from trunkhub_train.methods.base import Batch, Context, Method, MethodOptions


class ProjectedMethod(Method):
    class Options(MethodOptions):
        embedding_size: PositiveInt = 128
        """The width of the projector's output."""
        projector_width: PositiveInt | None = None
        """The width of its hidden layers; null is the embedding size."""
        projector_layers: PositiveInt = 3
        """Its number of linear layers."""

    views = 2
    trains_on_logits = False

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        hidden = [options.projector_width or options.embedding_size] * (
            options.projector_layers - 1
        )
        widths = [context.num_features, *hidden, options.embedding_size]
        self.projector = Mlp(widths, context.autocast)

    def embeddings(self, batch: Batch) -> list[Tensor]:
        return [self.projector(view) for view in batch.views]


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
        with hardware.autocast(features.device, self.autocast):
            output = features
            for layer in self:
                output = layer(output)
        return output.to(features.dtype)

    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in self if isinstance(layer, nn.Linear)]
