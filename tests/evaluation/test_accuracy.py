"""Accuracies and their intervals, against scikit-learn, SciPy and simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from trunkhub_eval.metrics import accuracy, intervals, rejection
from trunkhub_export.head import Head, threshold_at


def test_top_k_and_mean_per_class_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.arange(12), rng.integers(0, 5, 300)])  # seven classes of one image
    logits = rng.normal(size=(len(labels), 12)) + 1.5 * np.eye(12)[labels]
    found = accuracy.predict(
        [(part, logits[part]) for part in (slice(100), slice(100, None))], labels
    )
    for k in (1, 5):
        assert (found.rank < k).mean() == reference.top_k_accuracy_score(labels, logits, k=k)
    balanced = reference.balanced_accuracy_score(labels, logits.argmax(1))
    assert accuracy.mean_per_class(found.correct, labels).value == pytest.approx(100 * balanced)


def test_constant_logits_score_chance_not_a_hundred():
    found = accuracy.predict([(slice(10), np.zeros((10, 10)))], np.arange(10))
    assert found.correct.mean() == 0.1
    assert (found.rank < 5).mean() == 0.5
    assert accuracy.calibration_error(found.confidence, found.correct) == pytest.approx(0)


def test_calibration_error_weighs_each_bin_by_its_images():
    confidence = np.repeat([1.0, 0.55], [30, 10])
    correct = np.concatenate([np.arange(30) < 24, np.arange(10) < 9])
    expected = 100 * (0.75 * 0.2 + 0.25 * 0.35)
    assert accuracy.calibration_error(confidence, correct) == pytest.approx(expected)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_wilson_interval_matches_scipy(count, share):
    hits = round(share * count)
    found = intervals.proportion(np.arange(count) < hits)
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(100 * np.array(expected), abs=1e-9)
    assert found.low <= found.value <= found.high


def test_intervals_cover_the_truth_nineteen_times_in_twenty():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), [5, 10, 40, 200])
    skill = np.array([0.6, 0.7, 0.8, 0.7])
    covered = []
    for _ in range(1000):
        first = rng.random(200) < 0.7
        second = np.where(rng.random(200) < 0.2, rng.random(200) < 0.9, first)
        checks = [
            (accuracy.mean_per_class(rng.random(len(labels)) < skill[labels], labels), 70),
            (intervals.paired_difference(first.astype(int), second.astype(int)), 4),
            (intervals.paired_difference(*rng.binomial(75, [[0.6], [0.65]], (2, 100)), 75), 5),
            (rejection.auroc(rng.normal(1, 1, 80), rng.normal(0, 1, 120)), 76.025),
            (
                intervals.mean_of_estimates(
                    [intervals.proportion(h) for h in first.reshape(4, 50)]
                ),
                70,
            ),
        ]
        covered.append([found.low <= truth <= found.high for found, truth in checks])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.025)


def test_models_that_never_disagree_still_get_an_interval():
    answers = np.arange(50) % 2
    found = intervals.paired_difference(answers, answers)
    assert found.low < found.value == 0 < found.high


scores = st.lists(st.integers(0, 6).map(float), min_size=1, max_size=30).map(np.array)


@given(scores, scores)
def test_auroc_and_fpr_match_scikit_learn_with_ties(known, unknown):
    is_known = np.arange(len(known) + len(unknown)) < len(known)
    every = np.r_[known, unknown]
    expected = reference.roc_auc_score(is_known, every)
    assert rejection.auroc(known, unknown).value == pytest.approx(100 * expected)
    false, true, _ = reference.roc_curve(is_known, every, drop_intermediate=False)
    threshold = threshold_at(known, 0.95)
    assert (unknown >= threshold).mean() == pytest.approx(false[np.argmax(true >= 0.95)])


@given(scores, scores, st.integers(0, 1000))
def test_oscr_is_the_area_under_its_curve(known, unknown, seed):
    correct = np.random.default_rng(seed).random(len(known)) < 0.7
    thresholds = np.arange(7, -1, -1)[:, None]
    rate = ((known >= thresholds) & correct).mean(1)
    false = (unknown >= thresholds).mean(1)
    area = 100 * np.trapezoid(rate, false)
    assert rejection.oscr(known, correct, unknown).value == pytest.approx(area)


def test_reciprocal_rule_gives_the_logits_of_arpl():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(9, 16))
    points = rng.normal(size=(4, 16))
    arpl = np.square(features[:, None] - points).mean(2) - features @ points.T
    head = Head(weight=-(1 + 2 / 16) * points, bias=np.square(points).mean(1))
    assert head.scores(features, "reciprocal") == pytest.approx(arpl)


@pytest.mark.filterwarnings("error")
def test_huge_logits_do_not_overflow():
    logits = np.array([[1e4, 0], [-1e4, -1e4]], np.float32)
    head = Head(weight=np.eye(2), bias=np.zeros(2))
    assert head.scores(logits, "max_softmax").max(1).tolist() == [1, 0.5]
    assert head.scores(logits, "max_sigmoid").max(1).tolist() == [1, 0]
