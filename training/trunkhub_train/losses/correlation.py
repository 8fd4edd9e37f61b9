"""SupDCL's losses on Pearson correlations over the batch (its equations 6, 7 and 9)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from trunkhub_train.losses._tensors import check_target, full_precision, gram, widen

_LEAST_DEVIATION = 1e-6


def invariance_loss(z1: Tensor, z2: Tensor) -> Tensor:
    """Return the sum over dimensions i of (1 - Corr(z1_i, z2_i))^2, for two (B, D) views."""
    with full_precision(z1):
        u1, u2 = _unit_views(z1, z2)
        return (1 - (u1 * u2).sum(dim=0)).square().sum()


def decorrelation_loss(z1: Tensor, z2: Tensor) -> Tensor:
    """Return the sum over i != j of Corr(z1_i, z2_j)^2. Pass one view twice for its own."""
    return invariance_and_decorrelation(z1, z2)[1]


def invariance_and_decorrelation(z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
    """Return `invariance_loss` and `decorrelation_loss` for the cost of the second."""
    with full_precision(z1):
        u1, u2 = _unit_views(z1, z2)
        batch, dimension = u1.shape
        if batch < dimension:  # ||U1^T U2||^2 = <U1 U1^T, U2 U2^T>, which needs only B x B matrices
            diagonal = (u1 * u2).sum(dim=0)
            everything = (gram(u1) * gram(u2)).sum()
        else:
            correlations = u1.T @ u2
            diagonal, everything = correlations.diagonal(), correlations.square().sum()
        return (1 - diagonal).square().sum(), everything - diagonal.square().sum()


def class_correlation_loss(scores: Tensor, target: Tensor) -> Tensor:
    """Return the sum over classes k of (1 - Corr(scores_k, [target = k]))^2.

    `scores` is (B, K), and `target` holds class indices (B,) or probabilities (B, K). A class that
    is absent from the batch, or fills it, has no correlation and is left out.
    """
    check_target(scores, target)
    with full_precision(scores):
        scores = widen(scores)
        if not target.is_floating_point():
            target = torch.zeros_like(scores).scatter_(1, target.long()[:, None], 1.0)
        truth = _UnitColumns.apply(target.to(scores))
        correlations = (_UnitColumns.apply(scores) * truth).sum(dim=0)
        return ((1 - correlations).square() * truth.any(dim=0)).sum()


def _unit_views(z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
    if z1.ndim != 2 or z1.shape != z2.shape:
        raise ValueError(f"expected two (B, D) views, got {tuple(z1.shape)} and {tuple(z2.shape)}")
    u1 = _UnitColumns.apply(widen(z1))
    return u1, u1 if z2 is z1 else _UnitColumns.apply(widen(z2).to(u1))


class _UnitColumns(torch.autograd.Function):
    """Centres columns and scales them to length 1, so that their dot products are correlations.

    A constant column becomes zero and gets no gradient. The others are exact: no epsilon is added.
    """

    @staticmethod
    def forward(ctx: Any, columns: Tensor) -> Tensor:
        unit = columns - columns[0]  # exactly zero for a constant, which minus its mean is not
        unit -= unit.mean(dim=0)
        length = unit.square().sum(dim=0).sqrt_()
        constant = length <= _LEAST_DEVIATION * len(columns) ** 0.5
        scale = length.reciprocal_().masked_fill_(constant, 0)
        ctx.save_for_backward(unit.mul_(scale), scale)
        return unit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, scale = ctx.saved_tensors
        along = (grad * unit).sum(dim=0)
        return (grad - grad.mean(dim=0)).addcmul_(unit, along, value=-1).mul_(scale)
