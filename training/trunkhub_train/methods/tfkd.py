"""Teacher-free distillation (Yuan et al., 2020) from a hand-made, nearly uniform teacher."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch.nn.functional import cross_entropy, kl_div

from trunkhub.core.options import Probability
from trunkhub_train.methods.base import Batch, LossDict, Method, MethodOptions

_CONFIDENCE = 0.99


class TeacherFree(Method):
    class Options(MethodOptions):
        alpha: Probability = 0.1
        """The teacher's fraction of the loss."""
        temperature: PositiveFloat = 20.0
        """Divides the teacher's probabilities, which serve as its logits."""
        multiplier: NonNegativeFloat | None = None
        """Offsets the mean over classes. Null is their number, as the authors take on CIFAR-100."""

    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        options = self.options
        logits = batch.logits
        classes = self.context.num_classes
        teacher = torch.full_like(logits, (1 - _CONFIDENCE) / (classes - 1))
        teacher.scatter_(1, batch.labels[:, None], _CONFIDENCE)
        target = (teacher / options.temperature).softmax(dim=1)
        divergence = kl_div(logits.log_softmax(dim=1), target, reduction="batchmean")
        scale = 1.0 if options.multiplier is None else options.multiplier / classes
        return {
            "ce": (1 - options.alpha) * cross_entropy(logits, batch.labels),
            "tfkd": options.alpha * scale * divergence,
        }
