"""SupDCL as a method of the training loop."""

from typing import Any, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import nn

from trunkhub.core import hardware
from trunkhub_train.losses import SupDCLLoss
from trunkhub_train.methods.barlow import BarlowTwins
from trunkhub_train.methods.base import Batch, Context, LossDict, Method

_RANK_TOLERANCE = 0.01  # rounding alone would leave any trained matrix at full rank


class SupDCL(Method):
    class Options(BarlowTwins.Options):
        inv: NonNegativeFloat = 1.0
        """The weight of the invariance loss. A weight of 0 switches a loss off."""
        ortho: NonNegativeFloat = 0.1
        """The weight of the orthogonal loss."""
        corr: NonNegativeFloat = 1.0
        """The weight of the class loss."""
        balance: bool = False
        """Scale class correlation by embedding size over the classes that a batch can hold."""
        decorrelate: Literal["across", "within"] = "across"
        """Correlate dimensions across the two views, or within each."""
        class_loss: Literal["correlation", "cross_entropy"] = "correlation"
        """The loss on the aggregator's scores."""
        space: Literal["embedding", "representation"] = "embedding"
        """What the aggregator reads: the projector's output or the backbone's."""
        aggregator_layers: PositiveInt = 3
        """The aggregator's number of linear layers."""
        aggregator_width: PositiveInt | None = None
        """The width of its hidden layers; null is the embedding size."""
        aggregator_linear: bool = False
        """Leave out its BatchNorm and ReLU."""

        @model_validator(mode="after")
        def _trains_the_backbone(self) -> Self:
            if not (self.inv or self.decorr or self.corr):
                raise ValueError("inv, decorr and corr are all 0, so the backbone would not learn")
            return self

    views = 2
    trains_on_logits = False

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        settings = options.model_dump(include=set(SupDCL.Options.model_fields) - {"name"})
        self.loss = SupDCLLoss(context.num_features, context.num_classes, **settings)
        self.register_load_state_dict_pre_hook(_move_heads_into_loss)  # type: ignore[no-untyped-call]

    def forward(self, batch: Batch) -> LossDict:
        first, second = batch.views
        with hardware.autocast(first.device, self.context.autocast, cache=False):
            return self.loss.terms(first, second, batch.labels)

    def measure(self) -> dict[str, float]:
        first = self.loss.aggregator.weights()[0].detach().cpu()
        return {"aggregator_rank": float(torch.linalg.matrix_rank(first, rtol=_RANK_TOLERANCE))}


def _move_heads_into_loss(_: nn.Module, state: dict[str, Any], prefix: str, *__: Any) -> None:
    """Checkpoints of release 0.1 hold the projector and the aggregator directly in the method."""
    for key in list(state):
        if key.startswith((f"{prefix}projector.", f"{prefix}aggregator.")):
            state[f"{prefix}loss.{key.removeprefix(prefix)}"] = state.pop(key)
