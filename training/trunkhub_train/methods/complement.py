"""Raising the entropy of the wrong classes: COT (Chen et al., 2019) and CCE (Kim et al., 2021)."""

from pydantic import NonNegativeFloat
from torch.nn.functional import cross_entropy

from trunkhub_train.methods.base import Batch, LossDict, Method, MethodOptions, Phase
from trunkhub_train.methods.logits import off_label


class ComplementCrossEntropy(Method):
    """Both terms in one update."""

    class Options(MethodOptions):
        gamma: NonNegativeFloat = 1.0
        """The weight of the complement entropy."""

    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        return {"ce": cross_entropy(batch.logits, batch.labels), **self.complement(batch)}

    def complement(self, batch: Batch) -> LossDict:
        log_wrong = off_label(batch.logits, batch.labels).log_softmax(dim=1)
        negative_entropy = (log_wrong.exp() * log_wrong).sum(dim=1).mean()
        return {"complement": self.options.gamma * negative_entropy / self.context.num_classes}


class ComplementObjectiveTraining(ComplementCrossEntropy):
    """Each term in an update of its own, so weight decay acts twice, as in the authors' code."""

    def forward(self, batch: Batch) -> LossDict:
        return {"ce": cross_entropy(batch.logits, batch.labels)}

    def phases(self) -> list[Phase]:
        return [Phase("complement", self.complement)]
