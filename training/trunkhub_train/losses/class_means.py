"""A table that a method fills during one epoch and reads during the next."""

import torch
from torch import Tensor, nn

from trunkhub.core.hardware import is_mps

# Sums are integers, so they do not depend on how ranks, micro-batches or a resume grouped them.
_ONE = 2**36


class ClassMeans(nn.Module):
    """For each class, the mean of a distribution over last epoch's correctly classified images.

    The loop finds these among a method's modules, sums them across ranks and saves them.
    """

    means: Tensor
    """(K, K). A row is uniform in the first epoch, and after an epoch with no correct image."""
    sums: Tensor
    """This epoch's fixed-point sums. The last column counts the images."""
    pending: Tensor
    """This rank's part of them, until the loop adds it."""

    def __init__(self, num_classes: int) -> None:
        """Start with uniform rows.

        Args:
            num_classes: K.
        """
        super().__init__()
        self.register_buffer("means", torch.full((num_classes, num_classes), 1 / num_classes))
        zeros = torch.zeros(num_classes, num_classes + 1, dtype=torch.int64)
        self.register_buffer("sums", zeros)
        self.register_buffer("pending", zeros.clone(), persistent=False)

    def add(self, distributions: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Count the images whose largest logit is their label's.

        Args:
            distributions: What to average, (B, K).
            logits: Shape (B, K).
            labels: Class indices (B,).
        """
        counts = (logits.argmax(dim=1) == labels) & distributions.isfinite().all(dim=1)
        rows = nn.functional.pad(distributions.nan_to_num(), (0, 1), value=1.0)
        self.pending.index_add_(0, labels, (rows * _ONE).long() * counts[:, None])

    def settle(self) -> None:
        """Move `pending` into `sums`, once it holds the images of all ranks."""
        self.sums += self.pending
        self.pending.zero_()

    def end_epoch(self) -> None:
        """Turn the sums into `means`, and start again. The loop calls this."""
        table = (self.sums.cpu() if is_mps(self.sums.device) else self.sums).double()
        sums = table[:, :-1]
        counts = table[:, -1:]
        self.means.copy_(torch.where(counts > 0, sums / counts, 1 / len(sums)))
        self.sums.zero_()
