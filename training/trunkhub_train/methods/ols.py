"""Online label smoothing (Zhang et al., 2021): a class's target is its mean prediction."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from trunkhub.core.options import Probability
from trunkhub_train.losses.class_means import ClassMeans
from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions


class OnlineLabelSmoothing(Method):
    class Options(MethodOptions):
        alpha: Probability = 0.5
        """The weight of the hard label; the learnt target has the rest."""

    per_sample = True

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.targets = ClassMeans(context.num_classes)

    def forward(self, batch: Batch) -> LossDict:
        alpha = self.options.alpha
        return {
            "ce": alpha * cross_entropy(batch.logits, batch.labels),
            "ols": (1 - alpha) * cross_entropy(batch.logits, self.targets.means[batch.labels]),
        }

    def observe(self, logits: Tensor, labels: Tensor) -> None:
        self.targets.add(logits.softmax(dim=1), logits, labels)
