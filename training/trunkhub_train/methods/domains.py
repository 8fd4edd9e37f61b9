"""Domain generalisation. Each batch takes its images from the source domains in turn."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from trunkhub.core.errors import InputError
from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions
from trunkhub_train.methods.ce import CrossEntropy

_BANDWIDTHS = (0.001, 0.01, 0.1, 1, 10, 100, 1000)


class Erm(CrossEntropy):
    """With `mixup` switched on, neighbours in a batch are mixed, and so are different domains."""

    balances_domains = True


class _Aligning(Method):
    class Options(MethodOptions):
        weight: NonNegativeFloat = 1.0
        """How strongly the domains' features are aligned."""

    balances_domains = True
    sources: Tensor

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if len(context.domains) < 2:
            raise InputError(
                f"{options.name} needs training images from two domains or more, and the data has "
                f"{len(context.domains)}; use domain/class folders or a domain column"
            )
        self.register_buffer("sources", torch.tensor(context.domains), persistent=False)

    def membership(self, batch: Batch) -> Tensor:
        """One-hot (B, source domains)."""
        return (batch.domains[:, None] == self.sources).to(batch.features)


class Mmd(_Aligning):
    """Li et al., 2018: the maximum mean discrepancy between each pair of domains."""

    def forward(self, batch: Batch) -> LossDict:
        members = self.membership(batch)
        means = members / members.sum(dim=0).clamp_min(1)  # multiplying by it averages each domain
        centred = batch.features - batch.features.mean(dim=0)
        products = centred @ centred.T
        distances = (products.diagonal()[:, None] + products.diagonal() - 2 * products).relu()
        kernel = torch.stack([(-gamma * distances).exp() for gamma in _BANDWIDTHS]).sum(dim=0)
        between = means.T @ kernel @ means
        pairs = between.diagonal()[:, None] + between.diagonal() - 2 * between
        return {
            "ce": (cross_entropy(batch.logits, batch.labels, reduction="none") @ means).mean(),
            "mmd": self.options.weight * pairs.sum() / (len(pairs) * (len(pairs) - 1)),
        }


class Dann(_Aligning):
    """Ganin et al., 2016: the backbone climbs the loss of a network that tells domains apart."""

    def __init__(self, options: _Aligning.Options, context: Context) -> None:
        super().__init__(options, context)
        layers: list[nn.Module] = []
        for width in (context.num_features, 256):
            layers += [nn.Linear(width, 256), nn.BatchNorm1d(256), nn.ReLU()]
        self.discriminator = nn.Sequential(*layers, nn.Linear(256, len(context.domains)))

    def forward(self, batch: Batch) -> LossDict:
        fixed = batch.features.detach()
        reversed_gradient = fixed + self.options.weight * (fixed - batch.features)
        return {
            "ce": cross_entropy(batch.logits, batch.labels),
            "domain": cross_entropy(self.discriminator(reversed_gradient), self.membership(batch)),
        }
