"""The rules by which a model scores an image as known. `--help` imports this, so it is light."""

from typing import Literal

Scoring = Literal["max_softmax", "max_logit", "max_sigmoid", "reciprocal", "cosine"]
