"""CDL as a regulariser on any method's logits."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from trunkhub.core.options import Options, Probability
from trunkhub_train.losses import CDLLoss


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

    def build(self, num_classes: int) -> CDLLoss | None:
        if self.name == "none":
            return None
        return CDLLoss(
            num_classes, variant=self.name, gamma=self.gamma, alpha=self.alpha, tau=self.tau
        )
