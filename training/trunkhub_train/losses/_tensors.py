"""What the losses share: precision, shape checks and a cheap Gram matrix."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """Convert to float32, but leave float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def full_precision(tensor: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off: a sum of D x D squared correlations overflows float16."""
    return torch.autocast(tensor.device.type, enabled=False)


def check_target(scores: Tensor, target: Tensor) -> None:
    """Require (B, K) scores, with B class indices or (B, K) class probabilities."""
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(f"expected (B, K) with two classes or more, got {tuple(scores.shape)}")
    wanted = scores.shape if target.is_floating_point() else scores.shape[:1]
    if target.shape != wanted:
        raise ValueError(
            f"target must be integer class indices of shape {tuple(scores.shape[:1])} or "
            f"probabilities of shape {tuple(scores.shape)}, "
            f"got {target.dtype} of shape {tuple(target.shape)}"
        )


def symmetric_product(rows: Tensor) -> Tensor:
    """Return `rows @ rows.T` without gradient. On a CPU, a large one's lower blocks are copied."""
    count = len(rows)
    if not rows.is_cpu or count < 192:
        return rows @ rows.T
    product = rows.new_empty(count, count)
    block = count // 4
    for start in range(0, count, block):
        strip = rows[start : start + block] @ rows[start:].T
        product[start:, start : start + block] = strip.T
        product[start : start + block, start:] = strip
    return product


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return symmetric_product(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (rows,) = ctx.saved_tensors
        with full_precision(rows):
            return (grad + grad.T) @ rows


def gram(rows: Tensor) -> Tensor:
    """Return `rows @ rows.T`, with one matrix product in its backward where autograd takes two."""
    return _Gram.apply(rows)
