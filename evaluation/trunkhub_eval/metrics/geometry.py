"""The shape of a feature space: neural collapse, spectrum, intrinsic dimension, domain alignment.

Everything is float64 and reads the features a block at a time. The papers' formulas assume classes
of equal size; here each class weighs the same whatever its size, which agrees with them there.
A quantity that the features leave undefined is NaN.
"""

import math
from collections.abc import Iterator

import numpy as np

from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize, subsample

VARIANCE_KEPT = 0.95
TWONN_POINTS = 10_000
_BLOCK = 4096
# Float32 features have seven digits, so a direction a millionth as long as the longest is noise.
_LEAST_EIGENVALUE = 1e-12


def class_means(features: Floats, labels: Ints) -> tuple[Ints, Floats]:
    """Return the classes that occur and their (K, D) mean features. Label -1 is left out."""
    classes, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(classes), features.shape[1]))
    for part, block in _float64_blocks(features):
        order = np.argsort(members[part], kind="stable")
        present, starts = np.unique(members[part][order], return_index=True)
        sums[present] += np.add.reduceat(block[order], starts)
    return classes[classes >= 0], (sums / sizes[:, None])[classes >= 0]


def nc1(features: Floats, labels: Ints) -> float:
    """Within-class against between-class variability: trace(Sigma_W pinv(Sigma_B)) / K.

    One image shows no spread, so Sigma_W is the mean over the classes that have more.
    """
    _, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, means = class_means(features, members)
    classes_with_spread = np.count_nonzero(sizes > 1)
    if not np.isfinite(means).all() or not classes_with_spread:
        return math.nan

    # The K centred means span at most K - 1 directions, of which those below the floor are noise.
    _, singular_values, axes = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    floor = _LEAST_EIGENVALUE * max(
        singular_values[0] ** 2, _LEAST_EIGENVALUE * np.square(means).sum()
    )
    rank = min(np.count_nonzero(singular_values**2 > floor), len(means) - 1)
    if not rank:
        return math.nan

    # Sigma_B has the eigenvalues singular_values^2 / K, so whitening needs no D x D matrix.
    whiten = axes[:rank].T / singular_values[:rank]
    total = 0.0
    for part, block in _float64_blocks(features):
        deviations = (block - means[members[part]]) @ whiten
        total += float(np.square(deviations).sum(axis=1) @ (1 / sizes[members[part]]))
    return total / int(classes_with_spread)


def nc2(weight: Floats) -> float:
    """How far a (K, D) classifier is from a simplex equiangular tight frame."""
    weight = weight.astype(np.float64)
    return _distance_to_simplex(weight @ weight.T)


def nc3(weight: Floats, means: Floats) -> float:
    """How far a classifier and the centred class means are from being dual."""
    return _distance_to_simplex(weight.astype(np.float64) @ (means - means.mean(axis=0)).T)


def nc4(weight: Floats, bias: Floats, means: Floats) -> float:
    """How far the bias is from cancelling the global mean."""
    return float(np.linalg.norm(bias + weight.astype(np.float64) @ means.mean(axis=0)))


def _distance_to_simplex(products: Floats) -> float:
    count = len(products)
    norm = np.linalg.norm(products)
    if count < 2 or norm == 0:
        return math.nan
    simplex = (np.eye(count) - 1 / count) / math.sqrt(count - 1)
    return float(np.linalg.norm(products / norm - simplex))


def spectrum(features: Floats) -> Floats:
    """Return the covariance's D eigenvalues as fractions of their sum, largest first."""
    count, width = features.shape
    mean = features.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        return np.full(width, np.nan)
    if count < width:  # the smaller product has the same non-zero eigenvalues
        centred = features - mean
        scatter = centred @ centred.T
    else:
        scatter = np.zeros((width, width))
        for _, block in _float64_blocks(features):
            centred = block - mean
            scatter += centred.T @ centred

    fractions = np.zeros(width)
    values = np.linalg.eigvalsh(scatter)[::-1][: count - 1]
    kept = values[values > _LEAST_EIGENVALUE * values.max(initial=0)]
    if len(kept):
        fractions[: len(kept)] = kept / kept.sum()
    return fractions


def pc_id(features: Floats) -> float:
    """The fraction of the D principal components that holds 95% of the variance."""
    return pc_id_of_spectrum(spectrum(features))


def pc_id_of_spectrum(fractions: Floats) -> float:
    if not fractions.sum() > 0:
        return float(fractions.sum())  # constant features need no component; NaN stays NaN
    components = int(np.searchsorted(fractions.cumsum(), VARIANCE_KEPT - 1e-12)) + 1
    return components / len(fractions)


def spectral_entropy(fractions: Floats) -> float:
    """The entropy of a spectrum, in nats."""
    kept = fractions[fractions > 0]
    return float(kept @ np.log(1 / kept))


def pseudo_log_det(fractions: Floats) -> float:
    """The sum of the logarithms of the non-zero fractions: the log-determinant if none is zero."""
    return float(np.log(fractions[fractions > 0]).sum()) if fractions.any() else math.nan


def twonn(features: Floats) -> float:
    """Intrinsic dimension from the distances to two nearest neighbours, on up to 10,000 points."""
    if len(features) < 3:
        return math.nan
    points = features[subsample(len(features), TWONN_POINTS)].astype(np.float64)
    points -= points.mean(axis=0)
    half_squares = np.square(points).sum(axis=1) / 2
    distances = np.empty((len(points), 2))
    for part in blocks(len(points), 1024):
        # |b|^2 / 2 - a . b orders the points b as their distance from a does.
        distance_order = half_squares - points[part] @ points.T
        np.fill_diagonal(distance_order[:, part], np.inf)
        closest = np.argpartition(distance_order, 1, axis=1)[:, :2]
        # Measured again by subtraction, which gives exactly 0 for a duplicate.
        distances[part] = np.linalg.norm(points[closest] - points[part, None], axis=2)

    first, second = np.sort(distances, axis=1).T
    usable = (first > 0) & (second > first * (1 + 1e-12))
    ratios = np.sort(second[usable] / first[usable])
    kept = int(0.9 * len(ratios))
    if kept < 2:
        return math.nan

    # Facco et al. (2017): the ratios r follow F(r) = 1 - r^-d, so d is the slope of -log(1 - F)
    # against log r. The largest tenth is left out, as it would dominate the fit.
    x = np.log(ratios[:kept])
    y = -np.log1p(-np.arange(1, kept + 1) / len(ratios))
    return float(x @ y / (x @ x))


def icda(source: Floats, source_labels: Ints, target: Floats, target_labels: Ints) -> float:
    """Mean cosine between a class's source and target centroids, over the classes in both.

    Images with a negative label are left out, which selects a domain without copying features.
    """
    source_classes, source_means = class_means(source, source_labels)
    target_classes, target_means = class_means(target, target_labels)
    shared, in_source, in_target = np.intersect1d(
        source_classes, target_classes, return_indices=True
    )
    if not len(shared):
        return math.nan
    cosines = (l2_normalize(source_means[in_source]) * l2_normalize(target_means[in_target])).sum(1)
    return float(cosines.mean())


def _float64_blocks(features: Floats) -> Iterator[tuple[slice, Floats]]:
    for part in blocks(len(features), _BLOCK):
        yield part, np.asarray(features[part], np.float64)
