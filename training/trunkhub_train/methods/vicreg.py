"""VICReg (Bardes et al., 2022)."""

import torch
from pydantic import NonNegativeFloat
from torch.nn.functional import mse_loss

from trunkhub_train.methods.base import Batch, LossDict
from trunkhub_train.methods.projected import ProjectedMethod


class VicReg(ProjectedMethod):
    class Options(ProjectedMethod.Options):
        inv: NonNegativeFloat = 25.0
        """The weight of the distance between the views."""
        var: NonNegativeFloat = 25.0
        """The weight of the hinge on each dimension's deviation."""
        cov: NonNegativeFloat = 1.0
        """The weight of the covariances between dimensions."""

    def forward(self, batch: Batch) -> LossDict:
        z = torch.stack(self.embeddings(batch))
        _, images, dimension = z.shape
        centred = (z - z.mean(dim=1, keepdim=True)) / (images - 1) ** 0.5
        variances = centred.square().sum(dim=1)
        # Both products have the covariance's Frobenius norm; take the smaller.
        product = centred @ centred.mT if images < dimension else centred.mT @ centred
        off_diagonal = product.square().sum() - variances.square().sum()
        return {
            "inv": self.options.inv * mse_loss(z[0], z[1]),
            "var": self.options.var * (1 - (variances + 1e-4).sqrt()).relu().mean(),
            "cov": self.options.cov * off_diagonal / dimension,
        }
