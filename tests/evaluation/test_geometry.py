"""Geometry, against the papers' formulas and constructions whose answer is known."""

import numpy as np
import pytest
from scipy.stats import entropy, ortho_group
from sklearn.decomposition import PCA

from trunkhub_eval.metrics import geometry

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(geometry, "_BLOCK", 23)


@pytest.mark.parametrize(("count", "width", "classes"), [(300, 10, 5), (20, 64, 5), (120, 4, 12)])
def test_nc1_is_the_supplements_formula(blobs, count, width, classes):
    x, y = blobs(count, width, classes)
    exact = x.astype(np.float64)
    means = np.stack([exact[y == k].mean(0) for k in range(classes)])
    within = exact - means[y]
    between = means - exact.mean(0)
    inverse = np.linalg.pinv(between.T @ between / classes, rcond=1e-10)
    expected = np.trace(within.T @ within / count @ inverse) / classes
    assert geometry.nc1(x, y) == pytest.approx(expected, rel=1e-8)


def test_repeating_a_class_changes_nothing(blobs):
    x, y = blobs(100, 8, 4)
    rows = np.r_[np.arange(100), np.tile(np.flatnonzero(y == 2), 9)]
    assert geometry.nc1(x[rows], y[rows]) == pytest.approx(geometry.nc1(x, y))


def test_an_exact_simplex_has_collapsed_even_with_unbalanced_classes():
    frame = (np.eye(6) - 1 / 6) @ ortho_group.rvs(20, random_state=0)[:6]
    offset = np.linspace(1, 3, 20)
    labels = np.repeat(np.arange(6), [1, 2, 3, 10, 30, 50])
    features = 5 * frame[labels] + offset
    weight = 2 * frame
    _, means = geometry.class_means(features, labels)
    assert geometry.nc1(features, labels) == pytest.approx(0, abs=1e-12)
    assert geometry.nc2(weight) == pytest.approx(0, abs=1e-12)
    assert geometry.nc3(weight, means) == pytest.approx(0, abs=1e-12)
    assert geometry.nc3(-weight, means) == pytest.approx(2)
    assert geometry.nc4(weight, -weight @ offset, means) == pytest.approx(0, abs=1e-12)
    assert geometry.nc4(weight, 2 - weight @ offset, means) == pytest.approx(2 * 6**0.5)


def test_an_orthogonal_classifier_is_a_known_distance_from_the_simplex():
    assert geometry.nc2(np.eye(4, 9)) == pytest.approx((2 - 2 * (3 / 4) ** 0.5) ** 0.5)


@pytest.mark.parametrize(("count", "width"), [(200, 16), (12, 40)])
def test_spectral_measures_match_scikit_learn(blobs, count, width):
    x, _ = blobs(count, width, 3)
    x += 1000  # a mean that would swamp a float32 or an uncentred covariance
    exact = x.astype(np.float64)
    shares = geometry.spectrum(x)
    expected = PCA(svd_solver="full").fit(exact).explained_variance_ratio_[: count - 1]
    assert shares[shares > 0] == pytest.approx(expected, rel=1e-7)
    assert geometry.pc_id(x) == PCA(0.95, svd_solver="full").fit(exact).n_components_ / width
    assert geometry.spectral_entropy(shares) == pytest.approx(entropy(expected))
    assert geometry.pseudo_log_det(shares) == pytest.approx(np.log(expected).sum())


def test_float32_rounding_adds_no_rank():
    rng = np.random.default_rng(0)
    flat = (rng.normal(size=(300, 5)) @ rng.normal(size=(5, 30))).astype(np.float32)
    assert np.count_nonzero(geometry.spectrum(flat)) == 5


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_twonn_finds_the_dimension_of_a_torus(dimension):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (2000, dimension))
    points = np.c_[np.cos(angles), np.sin(angles)]
    points = points @ ortho_group.rvs(30, random_state=0)[: 2 * dimension] + 5
    with_duplicates = np.r_[points, points[:20]]
    assert geometry.twonn(with_duplicates) == pytest.approx(dimension, rel=0.08)


def test_icda_is_the_mean_cosine_of_shared_classes():
    source = np.array([[2.0, 1], [2, -1], [0, 3], [9, 9]])
    target = np.array([[1.0, 1], [0, 1], [5, 0]])
    found = geometry.icda(source, np.array([0, 0, 1, 2]), target, np.array([0, 1, -1]))
    assert found == pytest.approx((0.5**0.5 + 1) / 2)


def test_degenerate_features_give_nan_without_warnings():
    constant = np.full((9, 4), 0.3, np.float32)
    labels = np.arange(9) % 3
    assert geometry.pc_id(constant) == geometry.pc_id(constant[:1]) == 0
    undefined = [
        geometry.nc1(constant, labels),
        geometry.nc1(np.eye(9), np.zeros(9, int)),
        geometry.nc1(constant * np.nan, labels),
        geometry.pc_id(constant * np.nan),
        geometry.twonn(constant),
        geometry.twonn(np.eye(2)),
    ]
    assert np.isnan(undefined).all()


def test_a_class_of_one_image_does_not_pass_for_collapsed():
    features = np.array([[-1.0], [1.0], [4.0]])
    labels = np.array([0, 0, 1])
    assert geometry.nc1(features, labels) == pytest.approx(1 / 4 / 2)
    assert np.isnan(geometry.nc1(features, np.arange(3)))
