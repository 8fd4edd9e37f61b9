"""A method of your own: trunkhub train ce-tiny method=center_loss.py:CenterLoss ..."""

import torch

from trunkhub_train.methods import Batch, Context, LossDict, Method, MethodOptions


class CenterLoss(Method):
    class Options(MethodOptions):
        pull: float = 0.1  # the recipe key method.pull

    per_sample = True  # each term is a mean over images; leave this out if unsure

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.centres = torch.nn.Parameter(torch.zeros(context.num_classes, context.num_features))

    def forward(self, batch: Batch) -> LossDict:
        distance = (batch.features - self.centres[batch.labels]).square().mean()
        return {
            "ce": torch.nn.functional.cross_entropy(batch.logits, batch.labels),
            "centre": self.options.pull * distance,
        }
