"""The rules by which a model scores an image as known. `--help` imports this, so it is light."""

from typing import Literal

Scoring = Literal["max_softmax", "max_logit", "max_sigmoid", "reciprocal", "cosine"]
"""How a head says that an image is of a known class.

`reciprocal` is ARPL's rule: the largest logit plus the mean of the squared features. `cosine` is
the similarity to the nearest class's vector; a head with that rule reads normalised features.
"""
