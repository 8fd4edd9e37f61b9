"""The in-domain probe: a linear classifier on frozen features."""

from typing import Any, Unpack

import numpy as np

from trunkhub import ImageSet, InputError, Result
from trunkhub.core.errors import as_option
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.options import (
    HeldOutSplit,
    LinearOptions,
    Solver,
    check_at_least,
    check_choice,
    check_seed,
    split_options,
)
from trunkhub_eval.protocols.probing import note_unseen_classes, probe, score
from trunkhub_eval.scores import Scores
from trunkhub_export.arrays import subsample
from trunkhub_export.running.cache import Features
from trunkhub_export.running.classes import UNKNOWN, match_head

_RELATIVE_PENALTIES = np.logspace(3, -2, 11)


def linear(model: Model, data: Data, **options: Unpack[LinearOptions]) -> Result:
    """Fit a linear classifier to frozen features and score it.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: Any of `LinearOptions`.

    Returns:
        The stored result. Its metrics are `top1`, `top5`, `mean_per_class` and `ece`.
    """
    options, shared = split_options(LinearOptions, options)
    solver = options["solver"]
    epochs = options["epochs"]
    lr = options["lr"]
    seed = options["seed"]
    nproc = options["nproc"]

    check_choice("solver", solver, Solver)
    check_choice("split", shared.get("split") or "test", HeldOutSplit)
    if solver != "sgd" and (epochs, lr, seed, nproc) != (None, None, 0, 1):
        raise InputError(
            f"epochs, lr, seed and nproc belong to the SGD probe; add {as_option('solver', 'sgd')}"
        )
    epochs = 100 if epochs is None else epochs
    lr = 0.01 if lr is None else lr
    check_at_least(1, epochs=epochs, nproc=nproc)
    check_seed(seed)
    if not 0 < lr < np.inf:
        raise InputError(f"lr must be a positive number, not {lr}")

    evaluator = Evaluator(model, data, keeps_crop=solver == "sgd", **shared)
    if solver == "lbfgs":
        scores, used = probe(evaluator, _penalties)
        return _finish(evaluator, {"solver": solver}, scores, used)

    from trunkhub_eval.probes.sgd import SgdOptions, fit_by_sgd

    sgd = SgdOptions(epochs=epochs, lr=lr, seed=seed)
    train = evaluator.train
    # The scored images are read first, so that an unreadable one costs no epochs.
    scored = evaluator.features(evaluator.scored)
    classifier = fit_by_sgd(evaluator, model, sgd, nproc=nproc)
    note_unseen_classes(evaluator, scored.images, train)
    settings = {"solver": solver, **sgd.model_dump()}
    used = {"train": train, evaluator.split: scored.images}
    return _finish(evaluator, settings, score(classifier, scored), used)


def _finish(
    evaluator: Evaluator, settings: dict[str, Any], scores: Scores, used: dict[str, ImageSet]
) -> Result:
    head = evaluator.extractor.head
    if head:
        matched = match_head(head, evaluator.dataset.classes, evaluator.dataset.listed_classes)
        scores.details["in_domain"] = bool((matched.outputs != UNKNOWN).all())
    return evaluator.finish("linear", settings, scores, **used)


def _penalties(fit: Features) -> list[float]:
    """Penalties in units of the features' variance, so that their scale makes no difference."""
    variance = fit.values[subsample(len(fit), 4096)].var(axis=0, dtype=np.float64).mean()
    return ((variance or 1) * _RELATIVE_PENALTIES).tolist()
