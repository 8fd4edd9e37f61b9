"""Cross-entropy, the baseline of both papers, and label smoothing."""

from torch.nn.functional import cross_entropy

from trunkhub.core.options import Probability
from trunkhub_train.methods.base import Batch, LossDict, Method, MethodOptions


class CrossEntropy(Method):
    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        return {"ce": cross_entropy(batch.logits, batch.labels)}


class LabelSmoothing(Method):
    class Options(MethodOptions):
        epsilon: Probability = 0.1
        """The fraction of the target that is spread over all classes."""

    per_sample = True

    def forward(self, batch: Batch) -> LossDict:
        epsilon = self.options.epsilon
        return {"ce": cross_entropy(batch.logits, batch.labels, label_smoothing=epsilon)}
