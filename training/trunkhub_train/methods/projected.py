"""The base of methods that compare two views after a projector."""

from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from trunkhub.core import hardware
from trunkhub_train.losses.mlp import Mlp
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
        self.projector = Mlp(
            context.num_features,
            options.projector_width or options.embedding_size,
            options.embedding_size,
            options.projector_layers,
        )

    def embeddings(self, batch: Batch) -> list[Tensor]:
        with hardware.autocast(batch.features.device, self.context.autocast, cache=False):
            return [self.projector(view) for view in batch.views]
