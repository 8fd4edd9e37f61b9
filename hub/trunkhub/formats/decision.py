"""A decision rule: how a model's probabilities become an answer. `calibrate` stores one."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from trunkhub.formats.results import Record


class DecisionRule(Record):
    """Without one, the answer is the most probable class, and is always given."""

    goal: str
    """What the rule was chosen for, in words."""
    sure_from: float = Field(0.0, ge=0, le=1)
    """An answer of a lower probability is unsure, and is left to a person."""
    alarm_classes: tuple[NonNegativeInt, ...] = ()
    """The places of the classes that must not be missed."""
    alarm_from: float = Field(0.5, ge=0, le=1)
    """If their probabilities add up to this, the answer is one of them. Otherwise it is not."""

    def answers(self, probabilities: NDArray[np.floating]) -> NDArray[np.int64]:
        """Return the class for each row of (N, classes)."""
        if not self.alarm_classes:
            return probabilities.argmax(axis=1)
        is_alarm_class = np.isin(np.arange(probabilities.shape[1]), self.alarm_classes)
        raises_alarm = probabilities[:, is_alarm_class].sum(axis=1) >= self.alarm_from
        is_allowed = is_alarm_class == raises_alarm[:, None]
        return np.where(is_allowed, probabilities, -1).argmax(axis=1)
