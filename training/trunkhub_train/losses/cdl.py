"""The Complementary Dissimilarity Loss (Katsikas et al., CVPR 2026)."""

import torch
from torch import Tensor

from trunkhub_train.losses._tensors import check_target, full_precision, widen


def cdl_loss(logits: Tensor, target: Tensor, dissimilarity: Tensor | None = None) -> Tensor:
    """Return the batch mean of the cross-entropy from a one-cold target to `softmax(-logits)`.

    Add it, times gamma, to a classification loss.

    Args:
        logits: Shape (B, K).
        target: Class indices (B,), or probabilities (B, K) such as Mixup's, for which the loss is
            the same mixture of the classes' losses.
        dissimilarity: A non-negative (K, K) table whose row c says how unlike class c each class
            is. Its diagonal is ignored and its rows are normalised. None is uniform: CDL_uni.

    Returns:
        The unweighted loss, a scalar.
    """
    check_target(logits, target)
    classes = logits.shape[1]
    if dissimilarity is not None and dissimilarity.shape != (classes, classes):
        shape = tuple(dissimilarity.shape)
        raise ValueError(f"dissimilarity must have shape {(classes, classes)}, got {shape}")
    with full_precision(logits):
        log_r = torch.log_softmax(-widen(logits), dim=1)
        return -(_one_cold(target, dissimilarity, log_r) * log_r).sum(dim=1).mean()


def _one_cold(target: Tensor, table: Tensor | None, like: Tensor) -> Tensor:
    classes = like.shape[1]
    if target.is_floating_point():
        if table is None:
            return (1 - target.to(like)) / (classes - 1)
        every_class = torch.arange(classes, device=like.device)
        return target.to(like) @ _one_cold(every_class, table, like)
    rows = torch.ones_like(like) if table is None else table.to(like)[target.long()]
    rows = rows.scatter(1, target.long()[:, None], 0.0)
    return rows / rows.sum(dim=1, keepdim=True).clamp_min(torch.finfo(like.dtype).tiny)
