"""`fit`'s adapters, folds and rule of choice, on arrays."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import cosine_similarity

import trunkhub
from trunkhub_export.extractors.cache import Features
from trunkhub_train.fitting import adapters
from trunkhub_train.fitting.adapters import fit_adapter
from trunkhub_train.fitting.budget import reason_not_to_tune
from trunkhub_train.fitting.candidates import Candidate, choose
from trunkhub_train.fitting.folds import Fold, make_folds, validation_sample


def noisy(classes=8, each=30, width=16):
    """The classes differ in the first half of the dimensions; the rest is loud noise."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(classes), each)
    features = rng.normal(size=(len(labels), width)) * np.repeat([0.3, 3], width // 2) + 5
    features[:, : width // 2] += rng.normal(size=(classes, width // 2))[labels]
    return features.astype(np.float32), labels


def test_whitening_is_the_formula():
    features, labels = noisy()
    within = sum(np.cov(features[labels == k].astype(np.float64).T) for k in range(8))
    expected = fractional_matrix_power(within + 0.1 * np.trace(within) / 16 * np.eye(16), -0.5)
    expected *= 4 / np.linalg.norm(expected)
    adapter = fit_adapter("whitening", features, labels)
    np.testing.assert_allclose(adapter.blended(1).matrix, expected, atol=1e-5)
    half = (features - features.mean(axis=0)) @ (expected + np.eye(16)) / 2
    np.testing.assert_allclose(adapter.blended(0.5)(features), half, atol=1e-4)


@pytest.mark.parametrize("most", [512, 12], ids=["whole", "principal components"])
@pytest.mark.parametrize("kind", ["SupDCL", "SupCon"])
def test_a_trained_adapter_improves_the_search_of_held_out_images(kind, most, monkeypatch):
    monkeypatch.setattr(adapters, "_MOST_TRAINED_DIMENSIONS", most)
    features, labels = noisy()
    fold = Fold(labels, np.arange(len(labels)) % 3 == 0, labels < 0)
    adapter = fit_adapter(kind, features[fold.fitted], labels[fold.fitted])
    before, after = (
        fold.score(each).known.mean() for each in (features - adapter.mean, adapter(features))
    )
    assert after > before + 3


def test_a_folds_scores_are_scikit_learns_average_precision():
    features, labels = noisy(each=9)
    held = np.arange(len(labels)) % 3 == 0
    score = Fold(labels, held, labels >= 5).score(features)
    similarity = cosine_similarity(features)

    def precision(query):
        same_kind = (labels >= 5) == (labels[query] >= 5)
        gallery = same_kind & (held != held[query])
        return 100 * average_precision_score(
            labels[gallery] == labels[query], similarity[query, gallery]
        )

    queries = [np.flatnonzero((labels == k) & (held | (k >= 5))) for k in range(8)]
    expected = [np.mean([*map(precision, rows)]) for rows in queries]
    np.testing.assert_allclose([*score.known, *score.new], expected, atol=1e-3)


def test_shots_of_one_shelf_stay_on_one_side_and_each_class_is_held_out_once():
    data = trunkhub.open_data("sample")
    images = validation_sample(data)
    order = np.argsort(images.labels, kind="stable")
    shelves = np.argsort(order) // 4
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 32))[shelves] + 0.1 * rng.normal(size=(2000, 32))
    folds = make_folds(data, Features(images, features))
    assert set(images.rows) <= set(data.split("train").rows)
    for fold in folds:
        assert not set(shelves[fold.held_images]) & set(shelves[~fold.held_images])
        assert fold.held_images.mean() == pytest.approx(0.3, abs=0.02)
        assert not set(images.labels[fold.fitted]) & set(images.labels[fold.held_classes])
    assert (sum(fold.held_classes for fold in folds) == 1).all()


def candidate(name, known, new, noise=0.0):
    wobble = noise * np.array([1, -1] * 8)
    score = SimpleNamespace(known=known + wobble, new=new + wobble)
    return Candidate(None, name, None, 0, (score,))


@pytest.mark.parametrize(
    ("favour", "winner"), [("both", "harmless"), ("known", "greedy"), ("new", "general")]
)
def test_favour_decides(favour, winner):
    scores = {"frozen": (60, 60), "general": (62, 63), "harmless": (75, 60), "greedy": (95, 59)}
    listed = [candidate(name, *values) for name, values in scores.items()]
    assert choose(listed, favour, listed[0]).name == winner


@pytest.mark.parametrize(("noise", "winner"), [(8, "simple"), (2, "complex")])
def test_a_lead_within_noise_goes_to_the_simpler(noise, winner):
    listed = [candidate("simple", 70, 70), candidate("complex", 71, 70, noise)]
    assert choose(listed, "known", listed[0]).name == winner


@given(
    st.lists(
        st.tuples(st.floats(0, 100), st.floats(0, 100), st.floats(0, 9)), min_size=1, max_size=6
    )
)
def test_the_default_never_costs_new_classes(scores):
    listed = [candidate(str(index), *values) for index, values in enumerate(scores)]
    assert choose(listed, "both", listed[0]).new.mean() > listed[0].new.mean() - 0.26


@pytest.mark.parametrize(
    ("frozen", "adapted", "favour", "tunes"),
    [
        ((68, 75), (90, 75), "both", True),
        ((85, 85), (95, 89), "both", True),
        ((92, 94), (96, 94), "both", False),
        ((92, 94), (96, 94), "known", True),
        ((92, 94), (99, 94), "known", False),
    ],
)
def test_fine_tuning_is_tried_where_it_can_help(frozen, adapted, favour, tunes):
    listed = [candidate("frozen", *frozen), candidate("adapted", *adapted)]
    assert (reason_not_to_tune(listed[0], listed, favour) is None) == tunes
