"""The penalty sweep, against scikit-learn run to convergence in float64."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from trunkhub import TrunkhubError
from trunkhub_eval import linear
from trunkhub_eval.probes import lbfgs, logistic
from trunkhub_eval.probes.lbfgs import NUMPY, Backend
from trunkhub_eval.probes.logistic import PAPER_PENALTIES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BACKENDS = [NUMPY, Backend("torch"), pytest.param(Backend("torch", "cuda"), marks=pytest.mark.gpu)]


def converged(x, y, penalty):
    peer = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10, max_iter=200)
    return peer.fit(x.astype(np.float64), y)


def objective(weight, bias, x, y, penalty):
    weight = weight.astype(np.float64)
    log_shares = log_softmax(x @ weight.T + bias, axis=1)
    return -log_shares[np.arange(len(y)), y].sum() + penalty / 2 * np.square(weight).sum()


def predictions(found, x):
    return (x @ found.classifier.weight.T + found.classifier.bias).argmax(1)


def test_a_fit_that_has_not_converged_gives_no_score(monkeypatch):
    monkeypatch.setattr(lbfgs, "_MAX_ITERATIONS", 1)
    y = np.arange(60) % 3
    x = (np.random.default_rng(0).normal(size=(60, 8)) + y[:, None]).astype(np.float32)
    with pytest.raises(TrunkhubError, match="has not converged"):
        logistic.fit((x, y), (x, y), num_classes=3)


def test_the_papers_penalties():
    assert sorted(PAPER_PENALTIES) == pytest.approx(np.logspace(-6, 5, 45))


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.parametrize(
    ("count", "width"), [(300, 12), (40, 48), (40, 34)], ids=["tall", "wide", "between"]
)
@pytest.mark.parametrize("penalty", [1e-4, 0.1, 1e3])
@pytest.mark.parametrize("logits_kept", [lbfgs.LOGITS_KEPT, 150], ids=["whole", "blockwise"])
def test_the_refit_reaches_the_optimum(
    blobs, backend, count, width, penalty, logits_kept, monkeypatch, standin
):
    if standin and (penalty, width) != (0.1, 48):
        pytest.skip("too slow on the stand-in, where one case runs the same operators")
    monkeypatch.setattr(lbfgs, "LOGITS_KEPT", logits_kept)
    x, y = blobs(count, width, 4)
    cut = count * 3 // 4
    penalties = [penalty]
    found = logistic.fit(
        (x[:cut], y[:cut]), (x[cut:], y[cut:]), num_classes=4, penalties=penalties, backend=backend
    )
    peer = converged(x, y, penalty)
    reached = objective(found.classifier.weight, found.classifier.bias, x, y, penalty)
    assert reached == pytest.approx(objective(peer.coef_, peer.intercept_, x, y, penalty), rel=1e-3)


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
def test_the_choice_is_as_good_as_that_of_exact_fits(blobs, backend):
    x, y = blobs(700, 16, 6, spread=2)
    train = (x[:200], y[:200])
    val = (x[200:], y[200:])
    exact = {p: 100 * converged(*train, p).score(*val) for p in PAPER_PENALTIES}
    found = logistic.fit(train, val, num_classes=6, backend=backend)
    assert len(found.accuracies) == 45
    assert exact[found.penalty] >= max(exact.values()) - 0.21  # one of the 500 images
    assert [found.accuracies[p] for p in exact] == pytest.approx(list(exact.values()), abs=1)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_two_classes_at_any_scale(blobs, scale):
    x, y = blobs(200, 8, 2, spread=2)
    x = x * scale
    penalty = 0.5 * scale**2
    found = logistic.fit((x[:150], y[:150]), (x[150:], y[150:]), num_classes=2, penalties=[penalty])
    # scikit-learn fits two classes with one vector, the difference of ours: half the penalty.
    difference = found.classifier.weight[1] - found.classifier.weight[0]
    assert difference * scale == pytest.approx(converged(x / scale, y, 0.25).coef_[0], abs=0.01)


def test_classes_missing_from_either_part():
    x = np.eye(5, dtype=np.float32)[[0, 0, 0, 1, 1, 1, 3, 0, 1, 4]] * 10
    y = x.argmax(1)
    found = logistic.fit((x[:7], y[:7]), (x[7:], y[7:]), num_classes=5, penalties=[1.0, 0.1])
    assert predictions(found, x).tolist() == y.tolist()
    assert 2 not in predictions(found, np.eye(5) * 10)


@pytest.mark.parametrize("width", [3, 50])
def test_constant_features_predict_the_largest_class(width):
    x = np.ones((20, width), np.float32)
    y = np.arange(20) % 4 % 3
    found = logistic.fit((x[:16], y[:16]), (x[16:], y[16:]), num_classes=3)
    assert set(predictions(found, x)) == {0}


def test_images_that_the_model_learnt_do_not_choose_a_strong_penalty(make_model, clothes):
    data = f"{clothes}::classes=sneaker,trouser"
    for classes, choose in ((["sneaker", "trouser"], min), (["cat", "dog"], max)):
        details = linear(make_model(classes), data).details
        best = max(accuracy for _, accuracy in details["validation"])
        equals = [penalty for penalty, accuracy in details["validation"] if accuracy == best]
        assert len(equals) > 1
        assert details["penalty"] == choose(equals)


def test_many_classes_never_need_all_logits_at_once(blobs, monkeypatch):
    monkeypatch.setattr(lbfgs, "LOGITS_KEPT", 2**17)
    monkeypatch.setattr(logistic, "LOGITS_KEPT", 2**17)
    x, y = blobs(10_000, 8, 400)
    tracemalloc.start()
    logistic.fit((x[:8000], y[:8000]), (x[8000:], y[8000:]), num_classes=400, penalties=[100.0])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 10_000 * 400 / 4
