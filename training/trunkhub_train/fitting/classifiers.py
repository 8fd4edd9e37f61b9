"""The classifiers that `fit` compares. Each is linear in the embedding at unit length."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from trunkhub_export.arrays import Floats, Ints, l2_normalize
from trunkhub_export.head import COSINE_SCALE, Head, class_sums
from trunkhub_train.fitting.adapters import fit_adapter
from trunkhub_train.fitting.descent import class_weights

_NEVER = -1e4  # the logit of a class that has no image to fit
_ITERATIONS = 100
_MARGIN = 3.0  # between two classes, a probability of 95%
_LEAST_MARGIN = 0.01  # a smaller one may be rounding, which scaling must not make a decision
_MEANS = "class means"
_MEANS_FAVOURING_RARE = "class means that favour rare classes"
_WHITENED_MEANS = "whitened class means"
_THREAD_POOLS = ThreadpoolController()


def fit_classifier(kind: str, embeddings: Floats, labels: Ints, num_classes: int) -> Head:
    """Fit one of `CLASSIFIERS`. The head also gets each class's mean, to tell unknown images.

    Its logits are scaled to one margin on these images. More training widens margins much faster
    than it improves answers, so only at equal margins does a fold's calibration suit the model
    that is then trained on all images.
    """
    units = l2_normalize(embeddings)
    present, members = np.unique(labels, return_inverse=True)
    directions, offsets = CLASSIFIERS[kind](units, members)
    scale = _MARGIN / _typical_margin(units @ directions.T + offsets)

    weight = np.zeros((num_classes, units.shape[1]), np.float32)
    bias = np.full(num_classes, _NEVER, np.float32)
    weight[present] = scale * directions
    bias[present] = scale * offsets
    if kind == _MEANS_FAVOURING_RARE:  # after the scaling, as its size is relative to `_MARGIN`
        bias[present] += _bias_towards_rare(members)
    means = l2_normalize(class_sums(units, labels, num_classes))
    return Head(weight=weight, bias=bias, means=means, scoring="cosine")


def classifiers_for(*, is_fine_tuned: bool) -> list[str]:
    """List the classifiers to compare.

    Fine-tuning pulls each class's training images almost to one point. Their spread then says
    nothing of new images, so a fine-tuned backbone is not given the whitened class means.
    Nor is it given the plain ones, as its one fold holds too few rare objects to choose between
    those and the means that favour rare classes.
    """
    unsuited = (_MEANS, _WHITENED_MEANS) if is_fine_tuned else ()
    return [kind for kind in CLASSIFIERS if kind not in unsuited]


def _bias_towards_rare(labels: Ints) -> Floats:
    """Return what to add to each class's logit: half the log of how many times rarer it is.

    A trained embedding learns a rare class's few objects by heart, so its new objects lie nearer to
    the large classes than the training images show. No weighting of those images can mend that.
    """
    sizes = np.bincount(labels)
    return 0.5 * np.log(sizes.max() / sizes)


def _typical_margin(logits: Floats) -> float:
    """Return the median lead of the best class over the next, which shows the logits' scale."""
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    return max(float(np.median(best - second)), _LEAST_MARGIN)


def _class_means(units: Floats, labels: Ints) -> tuple[Floats, Floats]:
    means = l2_normalize(class_sums(units, labels, labels.max() + 1))
    return COSINE_SCALE * means, np.zeros(len(means))


def _whitened_means(units: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The class means after whitening, which here is no part of the embedding."""
    whitening = fit_adapter("whitening", units, labels)
    whitened = whitening(units)
    directions, _ = _class_means(whitened, labels)
    directions /= max(float(np.linalg.norm(whitened, axis=1).mean()), 1e-6)
    return directions @ whitening.matrix, directions @ whitening.bias


def _logistic_regression(
    units: Floats, labels: Ints, *, c: float, balanced: bool = False
) -> tuple[Floats, Floats]:
    """Unlike a mean, it can learn a class that holds many unrelated things.

    A class weighs as much as the square root of its size, or with `balanced` as much as any other.
    """
    weights = class_weights(labels) ** (2 if balanced else 1)
    centre = units.mean(axis=0)
    # At a spread of 1, the penalty means the same for every backbone.
    spread = max(float(np.sqrt(units.var(axis=0).sum())), 1e-6)
    regression = LogisticRegression(C=c, max_iter=_ITERATIONS)
    # NumPy and SciPy each bring a BLAS. L-BFGS alternates between them, and the waiting threads
    # of one take the cores from the other.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"), warnings.catch_warnings():
        # Validation scores the classifier as it is, so stopping early hides nothing.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        regression.fit((units - centre) / spread, labels, sample_weight=weights / weights.mean())
    weight = regression.coef_ / spread
    bias = regression.intercept_ - weight @ centre
    if len(weight) == 1:  # scikit-learn gives two classes one logit
        return np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return weight, bias


CLASSIFIERS: dict[str, Callable[[Floats, Ints], tuple[Floats, Floats]]] = {
    _MEANS: _class_means,
    _MEANS_FAVOURING_RARE: _class_means,
    _WHITENED_MEANS: _whitened_means,
    "logistic regression (C = 3)": partial(_logistic_regression, c=3.0),
    "balanced logistic regression": partial(_logistic_regression, c=0.3, balanced=True),
    "logistic regression (C = 30)": partial(_logistic_regression, c=30.0),
}
"""From unit embeddings and labels to a weight and a bias, the simplest first."""
