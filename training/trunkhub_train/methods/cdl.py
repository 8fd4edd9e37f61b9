"""CDL as a regulariser on any method's logits."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from trunkhub.options import Options, Probability
from trunkhub_train.losses import cdl_loss
from trunkhub_train.methods.class_means import ClassMeans


class CdlOptions(Options):
    """The `cdl` section of a recipe."""

    name: Literal["none", "uni", "self"] = "none"
    """`uni`: other classes are equally unlike. `self`: last epoch's predictions say how much."""
    gamma: NonNegativeFloat = 1.0
    """The weight of the loss."""
    alpha: Probability = 0.5
    """For `self`: the fraction of the learnt dissimilarities beside the uniform ones."""
    tau: PositiveFloat = 1.0
    """For `self`: the temperature of the predictions that are averaged."""
    head_weight: PositiveFloat = 1.0
    """Over a method without logits: the weight of cross-entropy plus CDL on an attached head."""


class Cdl(nn.Module):
    def __init__(self, options: CdlOptions, num_classes: int) -> None:
        super().__init__()
        self.options = options
        self.table = ClassMeans(num_classes) if options.name == "self" else None

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        dissimilarity = None
        if self.table is not None:
            alpha = self.options.alpha
            classes = logits.shape[1]
            dissimilarity = (1 - alpha) / (classes - 1) + alpha * self.table.means
        return self.options.gamma * cdl_loss(logits, labels, dissimilarity)

    def observe(self, logits: Tensor, labels: Tensor) -> None:
        if self.table is not None:
            self.table.add(torch.softmax(-logits / self.options.tau, dim=1), logits, labels)
