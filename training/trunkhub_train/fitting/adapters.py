"""Linear adapters: maps that make features search better, fitted in seconds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trunkhub_export.arrays import Floats, Ints, blocks
from trunkhub_train.losses import class_correlation_loss, invariance_and_decorrelation
from trunkhub_train.methods.contrastive import supcon_loss

DEGREES = (0.25, 0.5, 0.75, 1.0)
"""How far a candidate goes from the identity to a fitted adapter."""

_SHRINKAGE = 0.1
_STEPS, _BATCH, _LR = 150, 256, 2e-3
_DECORRELATION, _TEMPERATURE = 0.005, 0.1
_MOST_TRAINED_DIMENSIONS = 512

Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Of both views' embeddings, the class aggregator's weight, and the labels."""


@dataclass(frozen=True)
class LinearAdapter:
    """The embedding is `(features - mean) @ matrix.T`."""

    mean: Floats
    matrix: Floats

    def __call__(self, features: Floats) -> Floats:
        return features @ self.matrix.T + self.bias

    @property
    def bias(self) -> Floats:
        return -self.matrix @ self.mean

    def blended(self, degree: float) -> "LinearAdapter":
        """Average the matrix with the identity, at equal norms."""
        identity = np.eye(len(self.matrix), dtype=np.float32)
        matrix = self.matrix * (np.linalg.norm(identity) / np.linalg.norm(self.matrix))
        return LinearAdapter(self.mean, degree * matrix + (1 - degree) * identity)


def fit_adapter(
    kind: str | None, features: Floats, labels: Ints, *, centre: bool = True
) -> LinearAdapter:
    """Fit one of `ADAPTERS`. None is the identity. A layer without a bias cannot `centre`."""
    width = features.shape[1]
    if kind is None:
        return LinearAdapter(np.zeros(width, np.float32), np.eye(width, dtype=np.float32))
    mean = (features.mean(axis=0, dtype=np.float64) * centre).astype(np.float32)
    members = np.unique(labels, return_inverse=True)[1]
    return LinearAdapter(mean, ADAPTERS[kind](features - mean, members).astype(np.float32))


def _whitening(features: Floats, labels: Ints) -> Floats:
    """The inverse square root of the shrunk covariance within classes."""
    means = np.zeros((labels.max() + 1, features.shape[1]))
    np.add.at(means, labels, features)
    means /= np.bincount(labels)[:, None]
    residuals = (features[part] - means[labels[part]] for part in blocks(len(labels), 8192))
    variances, axes = np.linalg.eigh(sum(part.T @ part for part in residuals))
    variances = variances / (variances.mean() or 1) + _SHRINKAGE
    return (axes / np.sqrt(variances)) @ axes.T


def _trained(loss: Loss, features: Floats, labels: Ints) -> Floats:
    """Descend from the identity. The second view of an image is another image of its class."""
    width = features.shape[1]
    if width > _MOST_TRAINED_DIMENSIONS:  # the other principal components stay as they are
        axes = np.linalg.eigh(features.T @ features)[1][:, -_MOST_TRAINED_DIMENSIONS:]
        change = _trained(loss, features @ axes, labels) - np.eye(_MOST_TRAINED_DIMENSIONS)
        return np.eye(width) + axes @ change @ axes.T
    rng = np.random.default_rng(0)
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    starts = sizes.cumsum() - sizes
    inputs = torch.from_numpy(features)
    matrix = torch.eye(width, requires_grad=True)
    aggregator = torch.tensor(
        rng.normal(0, 0.02, (len(sizes), width)), dtype=torch.float32, requires_grad=True
    )
    optimizer = torch.optim.AdamW([matrix, aggregator], _LR, fused=True)
    for _ in range(_STEPS):
        classes = rng.choice(np.flatnonzero(sizes > 1), _BATCH)  # evenly, whatever their sizes
        first = rng.integers(sizes[classes])
        second = (first + rng.integers(1, sizes[classes])) % sizes[classes]
        with torch.enable_grad():
            z1, z2 = (
                inputs[order[starts[classes] + place]] @ matrix.T for place in (first, second)
            )
            torch.autograd.backward(loss(z1, z2, aggregator, torch.from_numpy(classes)))
        optimizer.step()
        optimizer.zero_grad()
    return matrix.detach().numpy()


def _supdcl(z1: Tensor, z2: Tensor, aggregator: Tensor, labels: Tensor) -> Tensor:
    invariance, decorrelation = invariance_and_decorrelation(z1, z2)
    weight = z1.shape[1] / min(len(aggregator), len(labels))
    correlation = class_correlation_loss(z1 @ aggregator.T, labels)
    return invariance + _DECORRELATION * decorrelation + weight * correlation


def _supcon(z1: Tensor, z2: Tensor, _: Tensor, labels: Tensor) -> Tensor:
    return supcon_loss(torch.cat([z1, z2]), labels.repeat(2), _TEMPERATURE)


ADAPTERS: dict[str, Callable[[Floats, Ints], Floats]] = {
    "whitening": _whitening,
    "SupDCL": partial(_trained, _supdcl),
    "SupCon": partial(_trained, _supcon),
}
"""From centred features and labels to a matrix, the simplest first."""
