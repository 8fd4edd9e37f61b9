"""The in-domain probe: a linear classifier on frozen features."""

from typing import Any, Literal

import numpy as np

from trunkhub import ImageSet, InputError, Result
from trunkhub.files import PathLike
from trunkhub.hardware import Device
from trunkhub_eval.arrays import spread_out
from trunkhub_eval.features import Features
from trunkhub_eval.findings import Findings
from trunkhub_eval.heads import UNKNOWN, match_head
from trunkhub_eval.protocols.probing import note_unseen_classes, probe, score
from trunkhub_eval.splits import HeldOutSplit
from trunkhub_eval.trial import Data, Model, Trial, check_at_least, check_choice, check_seed

Solver = Literal["lbfgs", "sgd"]
_RELATIVE_PENALTIES = np.logspace(3, -2, 11)


def linear(
    model: Model,
    data: Data,
    *,
    solver: Solver = "lbfgs",
    epochs: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    nproc: int = 1,
    split: HeldOutSplit = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Fit a linear classifier to frozen features and score it.

    `lbfgs` solves a logistic regression on cached features, choosing among 11 penalties on
    validation images. `sgd` is SupDCL's ImageNet protocol: `epochs` (100) passes over augmented
    images at the rate `lr` (0.01), on `nproc` processes. It holds no features and resumes.
    """
    check_choice("solver", solver, Solver)
    check_choice("split", split, HeldOutSplit)
    if solver != "sgd" and (epochs, lr, seed, nproc) != (None, None, 0, 1):
        raise InputError("epochs, lr, seed and nproc belong to the SGD probe; add --solver sgd")
    epochs, lr = 100 if epochs is None else epochs, 0.01 if lr is None else lr
    check_at_least(1, epochs=epochs, nproc=nproc)
    check_seed(seed)
    if not 0 < lr < np.inf:
        raise InputError(f"lr must be a positive number, not {lr}")
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    if solver == "lbfgs":
        findings, used = probe(trial, _penalties)
        return _finish(trial, {"solver": solver}, findings, used)

    from trunkhub_eval.probes.sgd import Schedule, fit_by_sgd

    schedule = Schedule(epochs=epochs, lr=lr, seed=seed)
    train, scored = trial.train, trial.features(trial.scored)  # a fault here must cost no epochs
    classifier = fit_by_sgd(trial, model, schedule, nproc=nproc)
    note_unseen_classes(trial, scored.images, train)
    settings = {"solver": solver, **schedule.model_dump()}
    used = {"train": train, split: scored.images}
    return _finish(trial, settings, score(classifier, scored), used)


def _finish(
    trial: Trial, settings: dict[str, Any], findings: Findings, used: dict[str, ImageSet]
) -> Result:
    if head := trial.extractor.head:
        outputs = match_head(head, trial.dataset.classes).outputs
        findings.details["in_domain"] = bool((outputs != UNKNOWN).all())
    return trial.finish("linear", settings, findings, **used)


def _penalties(fit: Features) -> list[float]:
    """Penalties in units of the features' variance, so that their scale makes no difference."""
    variance = fit.values[spread_out(len(fit), 4096)].var(axis=0, dtype=np.float64).mean()
    return ((variance or 1) * _RELATIVE_PENALTIES).tolist()
