"""SupDCL's losses on Pearson correlations over the batch (its equations 6, 7 and 9)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from trunkhub_train.losses._tensors import check_target, full_precision, symmetric_product, widen

_LEAST_DEVIATION = 1e-6


def invariance_loss(z1: Tensor, z2: Tensor) -> Tensor:
    """Sum (1 - Corr(z1_i, z2_i))^2 over the dimensions i.

    Args:
        z1: One view's embeddings (B, D).
        z2: The other's.

    Returns:
        The unweighted loss, a scalar.
    """
    with full_precision(z1):
        return (1 - _ColumnCorrelations.apply(*_views(z1, z2))[0]).square().sum()


def decorrelation_loss(z1: Tensor, z2: Tensor) -> Tensor:
    """Sum Corr(z1_i, z2_j)^2 over the dimensions i != j.

    Args:
        z1: One view's embeddings (B, D).
        z2: The other's, or `z1` again for the within-view form.

    Returns:
        The unweighted loss, a scalar.
    """
    return invariance_and_decorrelation(z1, z2)[1]


def invariance_and_decorrelation(z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
    """Compute both view losses for the cost of the second.

    Args:
        z1: One view's embeddings (B, D).
        z2: The other's.

    Returns:
        `invariance_loss` and `decorrelation_loss`.
    """
    views = _views(z1, z2)
    batch, dimension = z1.shape
    # Forward and backward take 8 B^2 D operations over images, and 6 B D^2 over dimensions.
    form = _OverImages if 4 * batch < 3 * dimension else _OverDimensions
    with full_precision(z1):
        return form.apply(*views)


def class_correlation_loss(scores: Tensor, target: Tensor) -> Tensor:
    """Sum (1 - Corr(scores_k, [target = k]))^2 over the classes k.

    A class that is absent from the batch, or fills it, has no correlation and is left out.

    Args:
        scores: Shape (B, K).
        target: Class indices (B,) or probabilities (B, K).

    Returns:
        The unweighted loss, a scalar.
    """
    check_target(scores, target)
    with full_precision(scores):
        scores = widen(scores)
        if not target.is_floating_point():
            target = torch.zeros_like(scores).scatter_(1, target.long()[:, None], 1.0)
        correlations, varies = _ColumnCorrelations.apply(scores, target.to(scores))
        return ((1 - correlations).square() * varies).sum()


def _views(z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
    if z1.ndim != 2 or z1.shape != z2.shape:
        raise ValueError(f"expected two (B, D) views, got {tuple(z1.shape)} and {tuple(z2.shape)}")
    first = widen(z1)
    return first, z2.to(first.dtype)


def _unit_columns(columns: Tensor) -> tuple[Tensor, Tensor]:
    """Centre columns and scale them to length 1. Also return the scales, 0 for a constant.

    So a constant column has correlation 0 and no gradient, and the others need no epsilon.
    """
    centred = columns - columns[0]  # exactly zero for a constant, which minus its mean is not
    centred -= centred.mean(dim=0)
    squares = (centred * centred).sum(dim=0)
    least = _LEAST_DEVIATION**2 * len(columns)
    scales = torch.threshold_(squares, least, torch.inf).rsqrt_()
    return centred.mul_(scales), scales


# The gradients are written out, which saves most passes over memory. For a unit column u = s x
# with gradient g, the column's own is s (g - u <g, u>); each g here is already centred.


class _ColumnCorrelations(torch.autograd.Function):
    """Each column's correlation with the other matrix's, and whether that one varies."""

    @staticmethod
    def forward(ctx: Any, z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
        (u1, s1) = _unit_columns(z1)
        (u2, s2) = _unit_columns(z2)
        correlations = (u1 * u2).sum(dim=0)
        ctx.save_for_backward(u1, u2, s1, s2, correlations)
        return correlations, s2 > 0

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        u1, u2, s1, s2, correlations = ctx.saved_tensors
        return (
            u2.addcmul(u1, correlations, value=-1).mul_(grad * s1),
            u1.addcmul(u2, correlations, value=-1).mul_(grad * s2),
        )


class _OverDimensions(torch.autograd.Function):
    """Both terms from the D x D correlation matrix."""

    @staticmethod
    def forward(ctx: Any, z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
        (u1, s1) = _unit_columns(z1)
        (u2, s2) = _unit_columns(z2)
        off_diagonal = u1.T @ u2
        diagonal = off_diagonal.diagonal().clone()
        squares = off_diagonal.fill_diagonal_(0).square()
        rows = squares.sum(dim=1)
        misses = diagonal - 1
        ctx.save_for_backward(
            u1, u2, s1, s2, off_diagonal, diagonal, misses, rows, squares.sum(dim=0)
        )
        return misses.dot(misses), rows.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, inv: Tensor, decorr: Tensor) -> tuple[Tensor, Tensor]:
        u1, u2, s1, s2, off_diagonal, diagonal, misses, rows, columns = ctx.saved_tensors
        pull = off_diagonal * decorr  # half the gradient of the correlations
        along = torch.mul(misses, inv, out=pull.diagonal()) * diagonal
        with full_precision(u1):
            first = (u1 * along.addcmul(rows, decorr)).addmm_(u2, pull.T, beta=-2, alpha=2)
            second = (u2 * along.addcmul(columns, decorr)).addmm_(u1, pull, beta=-2, alpha=2)
        return first.mul_(s1), second.mul_(s2)


class _OverImages(torch.autograd.Function):
    """Both terms from B x B matrices, since ||U1^T U2||^2 = <U1 U1^T, U2 U2^T>."""

    @staticmethod
    def forward(ctx: Any, z1: Tensor, z2: Tensor) -> tuple[Tensor, Tensor]:
        (u1, s1) = _unit_columns(z1)
        (u2, s2) = _unit_columns(z2)
        diagonal = (u1 * u2).sum(dim=0)
        gram1 = symmetric_product(u1)
        gram2 = symmetric_product(u2)
        misses = diagonal - 1
        ctx.save_for_backward(u1, u2, s1, s2, gram1, gram2, diagonal, misses)
        return misses.dot(misses), (gram1 * gram2).sum() - diagonal.dot(diagonal)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, inv: Tensor, decorr: Tensor) -> tuple[Tensor, ...]:
        u1, u2, s1, s2, gram1, gram2, diagonal, misses = ctx.saved_tensors
        pull = (misses * inv).addcmul_(diagonal, decorr, value=-1)
        grads = []
        with full_precision(u1):
            for unit, scale, other, gram in ((u1, s1, u2, gram2), (u2, s2, u1, gram1)):
                grad = (other * pull).addmm_(gram * decorr, unit, beta=2, alpha=2)
                grads.append(grad.addcmul_(unit, (grad * unit).sum(dim=0), value=-1).mul_(scale))
        return tuple(grads)
