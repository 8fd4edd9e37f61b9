"""Linear classifiers, and the change of coordinates in which they are fitted.

Centring and rotating features changes neither a penalised fit's objective nor its predictions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trunkhub_eval.arrays import Floats, Ints, blocks
from trunkhub_eval.probes.backend import NUMPY, Array, Backend

_BLOCK = 8192


@dataclass(frozen=True)
class Classifier:
    weight: Floats
    """Shape (K, D)."""
    bias: Floats

    def logits(self, features: Floats, labels: Ints) -> Iterator[tuple[Floats, Ints]]:
        """Yield the logits a block at a time, each with its labels."""
        for part in blocks(len(features), _BLOCK):
            yield features[part] @ self.weight.T + self.bias, labels[part]


class Axes:
    """The principal axes of some features. With N < D only those N matter to a fit."""

    def __init__(self, features: Floats, backend: Backend = NUMPY, *, later: int = 0) -> None:
        """If `later` more samples would fill the space, keep all D axes, to serve those too."""
        self.backend, xp = backend, backend.xp
        count, width = features.shape
        self.complete = count + later > width
        self._mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        if self.complete:
            scatter = sum(block.T @ block for _, block in self._centred(features))
            self._axes = backend.eigenvectors(scatter)
        else:
            centred = backend.put((features - self._mean).astype(np.float64))
            values, vectors = xp.linalg.eigh(centred @ centred.T)
            kept = values > 1e-10 * values[-1]
            axes = centred.T @ (vectors[:, kept] / xp.sqrt(values[kept]))
            self._axes = xp.asarray(axes, dtype=xp.float32)

    def project(self, features: Floats) -> Array:
        """Return (N, R + 1) coordinates. The last is 1, and carries the bias."""
        xp, shape = self.backend.xp, (len(features), self._axes.shape[1] + 1)
        coordinates = xp.ones(shape, dtype=xp.float32, device=self.backend.device)
        for part, block in self._centred(features):
            coordinates[part, :-1] = block @ self._axes
        return coordinates

    def classifier(self, weights: Array) -> Classifier:
        """Turn (K, R + 1) weights on these axes into a classifier of the original features."""
        weight = self.backend.get(weights[:, :-1] @ self._axes.T)
        return Classifier(weight, self.backend.get(weights[:, -1]) - weight @ self._mean)

    def weights(self, classifier: Classifier) -> Array:
        """The inverse of `classifier`."""
        bias = classifier.bias + classifier.weight @ self._mean
        parts = [self.backend.put(classifier.weight) @ self._axes, self.backend.put(bias[:, None])]
        return self.backend.xp.concat(parts, axis=1)

    def _centred(self, features: Floats) -> Iterator[tuple[slice, Array]]:
        for part in blocks(len(features), _BLOCK):
            yield part, self.backend.put(np.asarray(features[part] - self._mean, np.float32))
