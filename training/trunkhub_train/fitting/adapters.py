"""Linear adapters: maps that make features search better, fitted in seconds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from trunkhub_export.arrays import Floats, Ints, blocks
from trunkhub_train.losses import class_correlation_loss, invariance_and_decorrelation

_SHRINKAGE = 0.1
_STEPS = 150
_BATCH = 256
_LR = 2e-3
_DECORRELATION = 0.005
_MOST_TRAINED_DIMENSIONS = 512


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

    def blended(self, blend: float) -> "LinearAdapter":
        """Go part of the way from the identity to this matrix, at equal norms."""
        identity = np.eye(len(self.matrix), dtype=np.float32)
        matrix = self.matrix * (np.linalg.norm(identity) / np.linalg.norm(self.matrix))
        return LinearAdapter(self.mean, blend * matrix + (1 - blend) * identity)


def fit_adapter(kind: str, features: Floats, labels: Ints) -> LinearAdapter:
    """Fit one of `ADAPTERS`.

    It centres on the mean of the class means. The mean of all images would lie almost on a large
    class's own mean, and leave that class no direction.
    """
    members = np.unique(labels, return_inverse=True)[1]
    mean = _class_means(features, members).mean(axis=0).astype(np.float32)
    return LinearAdapter(mean, ADAPTERS[kind](features - mean, members).astype(np.float32))


def _class_means(features: Floats, labels: Ints) -> Floats:
    classes = range(labels.max() + 1)
    return np.stack([features[labels == label].mean(axis=0, dtype=np.float64) for label in classes])


def _whitening(features: Floats, labels: Ints) -> Floats:
    """The inverse square root of the shrunk covariance within classes."""
    means = _class_means(features, labels)
    residuals = (features[part] - means[labels[part]] for part in blocks(len(labels), 8192))
    variances, axes = np.linalg.eigh(sum(part.T @ part for part in residuals))
    variances = variances / (variances.mean() or 1) + _SHRINKAGE
    return (axes / np.sqrt(variances)) @ axes.T


@torch.enable_grad()
def _supdcl(features: Floats, labels: Ints) -> Floats:
    """Descend from the identity. The second view of an image is another image of its class."""
    width = features.shape[1]
    sizes = np.bincount(labels)
    if sizes.max() < 2:
        return np.eye(width)
    if width > _MOST_TRAINED_DIMENSIONS:  # the other principal components stay as they are
        axes = np.linalg.eigh(features.T @ features)[1][:, -_MOST_TRAINED_DIMENSIONS:]
        change = _supdcl(features @ axes, labels) - np.eye(_MOST_TRAINED_DIMENSIONS)
        return np.eye(width) + axes @ change @ axes.T

    rng = np.random.default_rng(0)
    by_class = torch.from_numpy(features[np.argsort(labels, kind="stable")])
    starts = sizes.cumsum() - sizes
    matrix = torch.eye(width, requires_grad=True)
    aggregator = torch.tensor(
        rng.normal(0, 0.02, (len(sizes), width)), dtype=torch.float32, requires_grad=True
    )
    class_weight = width / min(len(sizes), _BATCH)
    optimizer = torch.optim.AdamW([matrix, aggregator], _LR, fused=True)
    for _ in range(_STEPS):
        classes = rng.choice(np.flatnonzero(sizes > 1), _BATCH)  # evenly, whatever their sizes
        first = rng.integers(sizes[classes])
        second = (first + rng.integers(1, sizes[classes])) % sizes[classes]
        z1 = by_class[starts[classes] + first] @ matrix.T
        z2 = by_class[starts[classes] + second] @ matrix.T
        invariance, decorrelation = invariance_and_decorrelation(z1, z2)
        correlation = class_correlation_loss(z1 @ aggregator.T, torch.from_numpy(classes))
        loss = invariance + _DECORRELATION * decorrelation + class_weight * correlation
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    return matrix.detach().numpy()


ADAPTERS: dict[str, Callable[[Floats, Ints], Floats]] = {"whitening": _whitening, "SupDCL": _supdcl}
"""From centred features and labels to a matrix."""
