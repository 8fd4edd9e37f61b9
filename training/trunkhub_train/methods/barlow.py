"""Barlow Twins (Zbontar et al., 2021): SupDCL without its aggregator."""

from pydantic import NonNegativeFloat

from trunkhub_train.losses import invariance_and_decorrelation
from trunkhub_train.methods.base import Batch, LossDict
from trunkhub_train.methods.projected import ProjectedMethod


class BarlowTwins(ProjectedMethod):
    class Options(ProjectedMethod.Options):
        decorr: NonNegativeFloat = 0.04
        """The weight of the decorrelation loss. The authors take 0.0051 at 8192 dimensions."""

    def forward(self, batch: Batch) -> LossDict:
        invariance, decorrelation = invariance_and_decorrelation(*self.embeddings(batch))
        return {"inv": invariance, "decorr": self.options.decorr * decorrelation}
