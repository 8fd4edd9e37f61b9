"""The focal loss and its asymmetric and cyclical forms, each with smoothed targets."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from trunkhub.core.options import Probability
from trunkhub_train.methods.base import Batch, LossDict, Method, MethodOptions


class _Smoothed(MethodOptions):
    epsilon: Probability = 0.1
    """The fraction of the target that is spread over all classes."""


class _Reweighted(Method):
    """Cross-entropy whose summands are weighted by how far each probability is from its goal."""

    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        log_p = batch.logits.log_softmax(dim=1)
        epsilon = self.options.epsilon
        hit = batch.labels[:, None] == torch.arange(log_p.shape[1], device=log_p.device)
        target = (1 - epsilon) * hit.to(log_p) + epsilon / log_p.shape[1]
        p = log_p.exp()
        # At 0, a power below 1 would have an infinite slope.
        error = torch.where(hit, 1 - p, p).clamp_min(1e-12)
        return {"focal": -(target * self.weights(error, hit, batch) * log_p).sum(dim=1).mean()}

    def weights(self, error: Tensor, hit: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError


class Focal(_Reweighted):
    """Lin et al., 2017. With `epsilon` 0 it is their loss."""

    class Options(_Smoothed):
        gamma: NonNegativeFloat = 2.0
        """The exponent that mutes easy images."""

    def weights(self, error: Tensor, hit: Tensor, batch: Batch) -> Tensor:
        return error**self.options.gamma


class Asymmetric(_Reweighted):
    """Ben-Baruch et al., 2021. With the CDL paper's exponents, the defaults, it equals `Focal`."""

    class Options(_Smoothed):
        gamma_pos: NonNegativeFloat = 2.0
        """The exponent of the labelled class."""
        gamma_neg: NonNegativeFloat = 2.0
        """The exponent of the others."""

    def weights(self, error: Tensor, hit: Tensor, batch: Batch) -> Tensor:
        return torch.where(hit, error**self.options.gamma_pos, error**self.options.gamma_neg)


class CyclicalFocal(Asymmetric):
    """Smith, 2022: stresses easy images at the start and the end, and hard ones in between."""

    class Options(Asymmetric.Options):
        gamma_hc: NonNegativeFloat = 3.0
        """The exponent that stresses confident images."""
        factor: Annotated[float, Field(ge=1)] = 4.0
        """The stress on hard images peaks after 1 / factor of the run."""

    def weights(self, error: Tensor, hit: Tensor, batch: Batch) -> Tensor:
        factor = self.options.factor
        phase = factor * batch.epoch / max(1, batch.epochs - 1)
        falling = factor * batch.epoch < batch.epochs
        easy = 1 - phase if falling else (phase - 1) / (factor - 1)
        confident = torch.where(hit, (2 - error) ** self.options.gamma_hc, 1.0)
        return (1 - easy) * super().weights(error, hit, batch) + easy * confident
