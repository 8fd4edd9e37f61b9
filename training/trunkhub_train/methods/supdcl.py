"""Supervised Dimension Contrastive Learning: the paper's equation 10 plus the invariance loss."""

from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import cross_entropy

from trunkhub_train import losses
from trunkhub_train.methods.barlow import BarlowTwins
from trunkhub_train.methods.base import Batch, Context, LossDict
from trunkhub_train.methods.projected import Mlp

_RANK_TOLERANCE = 0.01  # rounding alone would leave any trained matrix at full rank


class SupDCL(BarlowTwins):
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

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        embedded = options.space == "embedding"
        width_in = options.embedding_size if embedded else context.num_features
        hidden = [options.aggregator_width or options.embedding_size] * (
            options.aggregator_layers - 1
        )
        widths = [width_in, *hidden, context.num_classes]
        self.aggregator = Mlp(widths, context.autocast, linear=options.aggregator_linear)

    def forward(self, batch: Batch) -> LossDict:
        options = self.options
        z1, z2 = self.embeddings(batch)
        invariance, decorrelation = self._view_losses(z1, z2)
        terms = {}
        if options.inv:
            terms["inv"] = options.inv * invariance
        if options.decorr:
            terms["decorr"] = options.decorr * decorrelation
        if options.ortho:
            terms["ortho"] = options.ortho * losses.orthogonality_loss(self.aggregator.weights())
        if options.corr:
            views = (z1, z2) if options.space == "embedding" else batch.views
            each = [self._class_loss(self.aggregator(view), batch.labels) for view in views]
            terms["corr"] = options.corr * torch.stack(each).mean()
        return self.reduced(terms)

    def measure(self) -> dict[str, float]:
        first = self.aggregator.weights()[0].detach().cpu()
        return {"aggregator_rank": float(torch.linalg.matrix_rank(first, rtol=_RANK_TOLERANCE))}

    def _view_losses(self, z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
        if self.options.decorrelate == "across":
            return losses.invariance_and_decorrelation(z1, z2)
        within = losses.decorrelation_loss(z1, z1) + losses.decorrelation_loss(z2, z2)
        return losses.invariance_loss(z1, z2), within / 2

    def _class_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.options.class_loss == "cross_entropy":
            return cross_entropy(scores, labels)
        # This loss sums over classes and the others over dimensions, so their ratio sets its pull.
        scale = self.options.embedding_size / min(scores.shape) if self.options.balance else 1.0
        return scale * losses.class_correlation_loss(scores, labels)
