"""Exact t-SNE (van der Maaten and Hinton, 2008), for the few hundred points of a map."""

import numpy as np

from trunkhub_eval.arrays import Floats, softmax, unit_length

_PERPLEXITY = 30
_EARLY_STEPS, _STEPS = 100, 400


def tsne(features: Floats) -> Floats:
    """Place features on a plane, by cosine distance. It starts from their PCA and draws nothing."""
    if len(features) < 3:
        return np.eye(len(features), 2)
    points = unit_length(features.astype(np.float64))
    points -= points.mean(axis=0)
    products = points @ points.T
    values, vectors = np.linalg.eigh(products)
    start = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    if not start[:, 0].std() > 0:
        return start
    affinities = _affinities(_squared_distances(products)).astype(np.float32)
    places = (1e-4 * start / start[:, 0].std()).astype(np.float32)
    velocity, rate = np.zeros_like(places), len(places) / 12
    for step in range(_STEPS):
        exaggeration, momentum = (12, 0.5) if step < _EARLY_STEPS else (1, 0.8)
        closeness = 1 / (1 + _squared_distances(places @ places.T))
        np.fill_diagonal(closeness, 0)
        forces = (exaggeration * affinities - closeness / closeness.sum()) * closeness
        gradient = forces.sum(axis=1, keepdims=True) * places - forces @ places
        velocity = momentum * velocity - 12 * rate / exaggeration * gradient
        places += velocity
    return places


def _affinities(distances: Floats) -> Floats:
    """Bisect each point's bandwidth until its neighbourhood has the wanted perplexity."""
    count = len(distances)
    wanted = np.log(min(_PERPLEXITY, (count - 1) / 2))
    exponents, itself = np.zeros((count, 1)), 1e12 * np.eye(count)
    for step in 8 / 2 ** np.arange(14):
        shares = softmax(-np.exp(exponents) * distances / distances.mean() - itself)
        entropy = -(shares * np.log(shares + 1e-30)).sum(axis=1, keepdims=True)
        exponents += np.where(entropy > wanted, step, -step)
    return (shares + shares.T) / (2 * count) + 1e-12


def _squared_distances(products: Floats) -> Floats:
    squares = np.diag(products)
    return np.maximum(squares[:, None] + squares - 2 * products, 0)
