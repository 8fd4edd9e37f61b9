"""Universal self-knowledge distillation (Yang et al., 2023), as its authors' code has it."""

from pydantic import NonNegativeFloat
from torch import nn
from torch.nn.functional import cross_entropy

from trunkhub_train.methods.base import Batch, Context, LossDict, Method, MethodOptions
from trunkhub_train.methods.logits import at_label, off_label, zipf_target


class Uskd(Method):
    class Options(MethodOptions):
        alpha: NonNegativeFloat = 1.0
        """The weight of the soft target on the labelled class."""
        beta: NonNegativeFloat = 0.1
        """The weight of the Zipf target on the others."""
        mu: NonNegativeFloat = 0.1
        """The weight of the weak head. The authors take 0.1 on CIFAR-100, 0.005 on ImageNet."""

    stages = 2

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.weak = nn.Linear(context.stage_channels[0], context.num_classes)

    def forward(self, batch: Batch) -> LossDict:
        options = self.options
        labels = batch.labels
        log_p = batch.logits.log_softmax(dim=1)
        log_right = at_label(log_p, labels)
        confidence = log_right.detach().exp().square()
        weak_logits = self.weak(batch.stages[0].mean(dim=(2, 3)))
        weak = weak_logits.softmax(dim=1)
        scores = weak / (1 - at_label(weak, labels)[:, None] + 1e-6)
        scores = scores + log_p / (1 - log_right[:, None] + 1e-6)
        others = cross_entropy(off_label(batch.logits, labels), zipf_target(scores, labels))
        return {
            "ce": -log_right.mean(),
            "target": -options.alpha * ((confidence + 1 - confidence.mean()) * log_right).mean(),
            "others": options.beta * others,
            "weak": options.mu * cross_entropy(weak_logits, labels, label_smoothing=0.1),
        }
