"""Barlow Twins (Zbontar et al., 2021): SupDCL without its aggregator."""

from typing import Literal

from pydantic import NonNegativeFloat

from trunkhub_train.losses import invariance_and_decorrelation
from trunkhub_train.methods.base import Batch, LossDict
from trunkhub_train.methods.projected import ProjectedMethod


class BarlowTwins(ProjectedMethod):
    class Options(ProjectedMethod.Options):
        decorr: NonNegativeFloat = 0.04
        """The weight of the decorrelation loss. Barlow Twins takes 0.0051 at 8192 dimensions."""
        reduction: Literal["sum", "mean"] = "sum"
        """`mean` divides every term by the embedding size, which plain SGD needs."""

    def forward(self, batch: Batch) -> LossDict:
        invariance, decorrelation = invariance_and_decorrelation(*self.embeddings(batch))
        terms = {"inv": invariance, "decorr": self.options.decorr * decorrelation}
        if self.options.reduction == "sum":
            return terms
        return {name: term / self.options.embedding_size for name, term in terms.items()}
