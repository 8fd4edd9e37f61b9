"""The Complementary Dissimilarity Loss (Katsikas et al., CVPR 2026)."""

from typing import Literal

import torch
from torch import Tensor, nn

from trunkhub_train.losses._ranks import gather_rows
from trunkhub_train.losses._tensors import check_target, full_precision, widen
from trunkhub_train.losses.class_means import ClassMeans


class CDLLoss(nn.Module):
    """CDL as a term to add to a classification loss.

    CDL_self learns during each epoch how unlike the classes are, from the images of all ranks, and
    uses that in the next. Call `end_epoch` in between. Its table is in `state_dict`.

    Example:
        ```python
        cdl = CDLLoss(num_classes=100, variant="self")
        loss = cross_entropy(logits, labels) + cdl(logits, labels)
        ```
    """

    def __init__(
        self,
        num_classes: int,
        *,
        variant: Literal["uni", "self"] = "uni",
        gamma: float = 1.0,
        alpha: float = 0.5,
        tau: float = 1.0,
    ) -> None:
        """Start with classes that are all equally unlike.

        Args:
            num_classes: The number K of classes.
            variant: `uni` keeps them so. With `self`, last epoch's predictions say how unlike.
            gamma: The weight of the loss.
            alpha: For `self`: the fraction of the learnt dissimilarities beside the uniform ones.
            tau: For `self`: the temperature of the predictions that are averaged.
        """
        super().__init__()
        if variant not in ("uni", "self"):
            raise ValueError(f"variant must be 'uni' or 'self', not {variant!r}")
        if not (0 <= alpha <= 1 and tau > 0):
            raise ValueError(f"alpha must be from 0 to 1 and tau above 0, not {alpha} and {tau}")
        if not gamma >= 0:
            raise ValueError(f"gamma must be 0 or more, not {gamma}")
        self.num_classes = num_classes
        self.gamma = gamma
        self.alpha = alpha
        self.tau = tau
        self.table = ClassMeans(num_classes) if variant == "self" else None

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the loss. In training mode CDL_self counts the batch, so every rank must call.

        Args:
            logits: Shape (B, K).
            target: Class indices (B,), or probabilities (B, K) such as Mixup's.

        Returns:
            The weighted mean over this rank's images, a scalar.
        """
        loss = self.term(logits, target)
        if self.training and self.table is not None:
            labels = target.argmax(dim=1) if target.is_floating_point() else target.long()
            # Every rank counts every image, so that any rank's `state_dict` is complete.
            self.observe(*gather_rows(widen(logits.detach()), labels))
            self.table.settle()
        return loss

    def end_epoch(self) -> None:
        """Make this epoch's predictions the next one's dissimilarities. CDL_uni has none."""
        if self.table is not None:
            self.table.end_epoch()

    def term(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the loss and count nothing.

        Args:
            logits: As for `forward`.
            target: Likewise.

        Returns:
            The weighted mean, a scalar.
        """
        if logits.shape[1:] != (self.num_classes,):
            raise ValueError(f"expected logits (B, {self.num_classes}), got {tuple(logits.shape)}")
        dissimilarity = None
        if self.table is not None:
            uniform = (1 - self.alpha) / (len(self.table.means) - 1)
            dissimilarity = uniform + self.alpha * self.table.means
        return self.gamma * cdl_loss(logits, target, dissimilarity)

    def observe(self, logits: Tensor, labels: Tensor) -> None:
        """Count images into the table's pending sums, for a loop that calls `term`.

        Args:
            logits: Shape (B, K), without gradient.
            labels: Class indices (B,).
        """
        if self.table is not None:
            self.table.add(torch.softmax(-logits / self.tau, dim=1), logits, labels)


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
