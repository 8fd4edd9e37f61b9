"""MaxSup (Zhou et al., 2025): label smoothing that penalises the largest logit, right or wrong."""

from pydantic import NonNegativeFloat
from torch.nn.functional import cross_entropy

from trunkhub_train.methods.base import Batch, LossDict, Method, MethodOptions


class MaxSup(Method):
    class Options(MethodOptions):
        start: NonNegativeFloat = 0.1
        """The penalty's weight in the first epoch."""
        end: NonNegativeFloat = 0.2
        """The weight that it rises to."""

    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        start = self.options.start
        end = self.options.end
        logits = batch.logits
        weight = start + (end - start) * batch.epoch / batch.epochs
        return {
            "ce": cross_entropy(logits, batch.labels),
            "maxsup": weight * (logits.amax(dim=1) - logits.mean(dim=1)).mean(),
        }
