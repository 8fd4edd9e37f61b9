"""Negative learning (Kim et al., 2019) over every wrong class, added to cross-entropy."""

from pydantic import NonNegativeFloat
from torch.nn.functional import cross_entropy

from trunkhub_train.methods.base import Batch, LossDict, Method, MethodOptions
from trunkhub_train.methods.logits import off_label


class NegativeLearning(Method):
    class Options(MethodOptions):
        weight: NonNegativeFloat = 1.0
        """The weight of the negative term."""

    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        wrong = off_label(batch.logits.softmax(dim=1), batch.labels)
        return {
            "ce": cross_entropy(batch.logits, batch.labels),
            "nl": -self.options.weight * (1 - wrong + 1e-7).log().sum(dim=1).mean(),
        }
