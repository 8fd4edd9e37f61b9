"""Few-shot episodes on frozen features, many at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trunkhub.core.randomness import random_bits
from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize, softmax

FrozenMethod = Literal["protonet", "matchingnet", "simpleshot", "finetune-frozen"]
_HEAD_STEPS = 100
_FLOATS_AT_ONCE = 2**22  # few enough episodes to stay in the processor's cache


@dataclass(frozen=True)
class Episodes:
    """Rows of the images in each episode. An image's label is its place along the second axis."""

    support: Ints
    """Shape (episodes, ways, shots)."""
    query: Ints
    """Shape (episodes, ways, queries)."""


def sample_episodes(
    labels: Ints, *, ways: int, shots: int, queries: int, count: int, seed: int
) -> Episodes:
    """Sample from the classes with enough images. An episode depends on its number and `seed`."""
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    is_large_enough = sizes >= shots + queries
    starts = starts[is_large_enough]
    sizes = sizes[is_large_enough]

    # `classes` is (count, ways), and `rows` is (count, ways, shots + queries).
    numbers = np.arange(count)
    classes = _sample_distinct(np.full(count, len(sizes)), ways, random_bits("ways", seed, numbers))
    keys = random_bits("images", seed, numbers[:, None], np.arange(ways))
    places = _sample_distinct(sizes[classes].ravel(), shots + queries, keys.ravel())
    rows = order[starts[classes][..., None] + places.reshape(count, ways, -1)]
    return Episodes(rows[..., :shots], rows[..., shots:])


def _sample_distinct(sizes: Ints, count: int, keys: Ints) -> Ints:
    """For each size, sample `count` different numbers below it, in random order."""
    sampled = np.empty((len(sizes), count), np.int64)
    for step in range(count):
        choice = (random_bits("draw", keys, step) % (sizes - step).astype(np.uint64)).astype(int)
        for taken in np.sort(sampled[:, :step], axis=1).T:
            choice += choice >= taken  # the choice counts only the numbers that are left
        sampled[:, step] = choice
    return sampled


def solve_episodes(
    features: Floats, episodes: Episodes, method: FrozenMethod, *, base_mean: Floats | None = None
) -> Ints:
    """Return how many queries each episode gets right. Of equal scores the first class wins."""
    if method == "protonet":
        # Centring changes no distance, and keeps float32 from losing them in a large offset.
        features = features - features.mean(axis=0)
    else:
        features = l2_normalize(features if base_mean is None else features - base_mean)
    features = np.asarray(features, np.float32)

    count, ways, queries = episodes.query.shape
    truth = np.repeat(np.arange(ways), queries)
    correct = np.empty(count, np.int64)
    floats_per_episode = ways * (episodes.support.shape[2] + queries) * features.shape[1]
    for part in blocks(count, _FLOATS_AT_ONCE // floats_per_episode):
        query = features[episodes.query[part].reshape(-1, ways * queries)]
        scores = _METHODS[method](features[episodes.support[part]], query)
        correct[part] = (scores.argmax(axis=2) == truth).sum(axis=1)
    return correct


def _nearest_mean(support: Floats, query: Floats) -> Floats:
    """Score (E, Q, D) queries against (E, ways, shots, D) examples, giving (E, Q, ways).

    q . m - |m|^2 / 2 ranks the class means m as the squared distance does.
    """
    means = support.mean(axis=2)
    return query @ means.mT - np.square(means).sum(axis=2)[:, None] / 2


def _attention(support: Floats, query: Floats) -> Floats:
    count, ways, shots, width = support.shape
    attention = softmax(query @ support.reshape(count, -1, width).mT)
    return attention.reshape(count, -1, ways, shots).sum(axis=3)


def _tuned_head(support: Floats, query: Floats) -> Floats:
    """Start a linear layer at the unit class means, and descend on the support's mean loss.

    The step is 1, the longest that is safe for unit vectors. Every gradient is a sum of support
    vectors, so the steps need only their products with each other, whatever the width.
    """
    count, ways, shots, width = support.shape
    start = l2_normalize(support.mean(axis=2))
    support = support.reshape(count, -1, width)
    targets = np.repeat(np.eye(ways, dtype=np.float32), shots, axis=1)

    # With S = ways * shots, the weights are start + amounts @ support, and the bias is the sum of
    # the amounts. Logits and amounts are (count, ways, S), and the Gram matrix is (count, S, S).
    initial_logits = start @ support.mT
    gram = support @ support.mT + 1  # The 1 is the bias's input.
    amounts = np.zeros_like(initial_logits)
    for _ in range(_HEAD_STEPS):
        probabilities = np.exp(initial_logits + amounts @ gram)
        # A product with ones is far quicker than sum() on a short axis.
        probabilities /= np.ones((1, ways), np.float32) @ probabilities
        amounts += (targets - probabilities) / (ways * shots)
    return query @ (start + amounts @ support).mT + amounts.sum(axis=2)[:, None]


_METHODS: dict[FrozenMethod, Callable[[Floats, Floats], Floats]] = {
    "protonet": _nearest_mean,
    "matchingnet": _attention,
    "simpleshot": _nearest_mean,
    "finetune-frozen": _tuned_head,
}
