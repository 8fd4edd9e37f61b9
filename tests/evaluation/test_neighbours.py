"""Blockwise search, against scikit-learn and whole similarity matrices."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier

from trunkhub_eval.metrics import neighbours
from trunkhub_export.running import similarity


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_GALLERY_BLOCK", 37)
    monkeypatch.setattr(similarity, "_GALLERY_BLOCK", 37)
    monkeypatch.setattr(similarity, "_QUERY_BLOCK", 11)
    monkeypatch.setattr(neighbours, "_SIMILARITIES_HELD", 2000)


@pytest.mark.parametrize("k", [1, 5, 60])
def test_knn_matches_scikit_learn(blobs, k):
    x, y = blobs(400, 12, 7, spread=1.5)
    x -= 3
    peer = KNeighborsClassifier(k, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    expected = 100 * peer.fit(x[:300], y[:300]).score(x[300:], y[300:])
    assert 20 < expected < 95
    assert neighbours.knn_top1(x[:300], y[:300], x[300:], y[300:], k=k) == pytest.approx(expected)


@given(st.integers(1, 150), st.integers(1, 50), st.integers(0, 100))
def test_ties_go_to_the_earlier_row_across_blocks(count, k, seed):
    rng = np.random.default_rng(seed)
    directions = np.r_[np.eye(3), -np.eye(3), np.zeros((1, 3))]
    gallery = directions[rng.integers(0, 7, count)]
    queries = directions[rng.integers(0, 7, 15)]
    expected = np.argsort(-(queries @ gallery.T), axis=1, kind="stable")[:, :k]
    assert np.array_equal(similarity.nearest(gallery, queries, k)[1], expected)


@pytest.mark.parametrize("tied", [False, True])
def test_average_precision_matches_scikit_learn(blobs, tied):
    x, y = blobs(200, 6, 5)
    x = np.eye(6, dtype=np.float32)[x.argmax(1)] if tied else x - 3
    found = neighbours.rank_gallery(x[:150], y[:150], x[150:], y[150:])
    similarities = cosine_similarity(x[150:], x[:150])
    expected = [
        average_precision_score(y[:150] == label, row)
        for label, row in zip(y[150:], similarities, strict=True)
    ]
    assert found.average_precision == pytest.approx(expected, abs=1e-4)
    if not tied:
        ranked = y[np.argsort(-similarities, axis=1)] == y[150:, None]
        assert np.array_equal(found.first_match, ranked.argmax(1))


def test_leave_one_out_skips_the_query_and_a_class_of_one():
    angles = np.array([0, 0.1, 0.3, 0.35, 2])
    labels = np.array([0, 1, 0, 1, 2])
    points = np.c_[np.cos(angles), np.sin(angles)]
    found = neighbours.rank_gallery(points, labels, points, labels, leave_one_out=True)
    assert found.queries.tolist() == [0, 1, 2, 3]
    assert found.average_precision == pytest.approx([1 / 2, 1 / 3, 1 / 3, 1 / 2])


def test_collapsed_features_retrieve_nothing_whatever_the_order():
    labels = np.repeat([0, 1], 10)
    found = neighbours.rank_gallery(np.ones((20, 4)), labels, np.ones((2, 4)), np.array([0, 1]))
    assert found.first_match.tolist() == [10, 10]
    assert found.average_precision.tolist() == [0.5, 0.5]


def test_memory_does_not_grow_with_gallery_times_queries(monkeypatch):
    for module in (neighbours, similarity):
        monkeypatch.setattr(module, "_GALLERY_BLOCK", 2048)
    monkeypatch.setattr(neighbours, "_SIMILARITIES_HELD", 2**18)
    rng = np.random.default_rng(0)
    gallery = rng.normal(size=(50_000, 32)).astype(np.float32)
    labels = np.arange(50_000) % 100
    tracemalloc.start()
    neighbours.knn_top1(gallery, labels, gallery[:200], labels[:200])
    neighbours.rank_gallery(gallery, labels, gallery[:200], labels[:200])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < gallery.nbytes / 2  # the whole similarity matrix would be six galleries
