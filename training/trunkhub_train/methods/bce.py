"""One sigmoid for each class against the rest, which lets all classes say no."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from trunkhub_train.methods.base import Batch, LossDict, Method


class BinaryCrossEntropy(Method):
    per_sample = True
    scoring = "max_sigmoid"

    def forward(self, batch: Batch) -> LossDict:
        target = torch.zeros_like(batch.logits).scatter_(1, batch.labels[:, None], 1.0)
        each = binary_cross_entropy_with_logits(batch.logits, target, reduction="none")
        return {"bce": each.sum(dim=1).mean()}
