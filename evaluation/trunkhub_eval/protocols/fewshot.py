"""Few-shot classification: N-way K-shot episodes."""

import hashlib
from typing import Any, Literal

import numpy as np

from trunkhub import ImageSet, InputError, Result, open_data
from trunkhub.files import PathLike
from trunkhub.formats.results import Outcomes
from trunkhub.hardware import Device
from trunkhub_eval.arrays import Ints
from trunkhub_eval.features import Features
from trunkhub_eval.findings import Findings
from trunkhub_eval.metrics.episodes import Episodes, draw_episodes, solve_episodes
from trunkhub_eval.metrics.intervals import mean_share
from trunkhub_eval.splits import Split
from trunkhub_eval.trial import Data, Model, Trial, check_at_least, check_choice, check_seed

Method = Literal["protonet", "matchingnet", "simpleshot", "finetune", "finetune-frozen"]


def fewshot(
    model: Model,
    data: Data,
    *,
    method: Method = "protonet",
    ways: int = 5,
    shots: int = 1,
    queries: int = 15,
    episodes: int = 2000,
    seed: int = 0,
    base: Data | None = None,
    inductive: bool = False,
    split: Split = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Score seeded episodes of `ways` classes, with `shots` examples and `queries` tests of each.

    `simpleshot` subtracts the mean training feature of `base`, the data that the model learnt
    from. `finetune` adapts the whole network, so it needs an eager model; it also lowers the
    queries' entropy unless `inductive`. The other methods run on cached features.
    """
    _check(method, base, inductive)
    check_at_least(2, ways=ways)
    check_at_least(1, shots=shots, queries=queries, episodes=episodes)
    check_seed(seed)
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    if method == "finetune" and trial.extractor.runtime != "eager":
        raise InputError(
            f"finetune trains the whole network, which the exported {trial.extractor.name} "
            "cannot; name the model itself, or use finetune-frozen"
        )
    _count_small_classes(trial, trial.scored, ways, shots + queries)  # before the long part
    scored = trial.features(trial.scored)
    if small := _count_small_classes(trial, scored.images, ways, shots + queries):
        trial.note(f"Classes left out, with fewer than {shots + queries} images: {small}.")
    learnt = trial.extractor.head.classes if trial.extractor.head else None
    if set(learnt or ()) & {trial.dataset.classes[label] for label in np.unique(scored.labels)}:
        trial.note("The model trained on some of these classes, so they are not new to it.")
    shape = {"ways": ways, "shots": shots, "queries": queries, "seed": seed}
    drawn = draw_episodes(scored.labels, count=episodes, **shape)
    settings: dict[str, Any] = {"method": method, **shape, "episodes": episodes}
    used: dict[str, ImageSet] = {split: scored.images}
    if method == "simpleshot" and base is None and "base" in trial.dataset.class_sets:
        base = trial.dataset
    if method == "finetune":
        from trunkhub_eval.probes.finetune import finetune_episodes

        settings["inductive"] = inductive
        correct = finetune_episodes(trial.extractor, scored.images, drawn, inductive=inductive)
    elif base is None:
        if method == "simpleshot":
            trial.note("Without base data SimpleShot only normalises (L2N, not CL2N).")
        correct = solve_episodes(scored.values, drawn, method)
    else:
        train = trial.features(open_data(base).split("train"))
        used["base"], mean = train.images, train.values.mean(axis=0, dtype=np.float64)
        correct = solve_episodes(scored.values, drawn, method, base_mean=mean.astype(np.float32))
    return trial.finish("fewshot", settings, _findings(scored, drawn, correct), **used)


def _check(method: Method, base: Data | None, inductive: bool) -> None:
    check_choice("method", method, Method)
    if base is not None and method != "simpleshot":
        raise InputError(f"{method} takes no base data; only simpleshot does")
    if inductive and method != "finetune":
        raise InputError(f"{method} is always inductive; the option belongs to finetune")


def _count_small_classes(trial: Trial, images: ImageSet, ways: int, needed: int) -> int:
    _, sizes = np.unique(images.labels, return_counts=True)
    if (enough := int(np.count_nonzero(sizes >= needed))) < ways:
        wider = "" if trial.split == "all" else ", or use --split all"
        raise InputError(
            f"an episode needs {ways} classes of {needed} images (shots + queries), but "
            f"{trial.dataset.name} has {enough} such with --split {trial.split} (the largest has "
            f"{sizes.max()}); lower --ways, --shots or --queries{wider}"
        )
    return len(sizes) - enough


def _findings(scored: Features, drawn: Episodes, correct: Ints) -> Findings:
    rows = np.concatenate([drawn.support, drawn.query], axis=2).astype("<i8")
    cases = hashlib.sha256(scored.images.fingerprint.encode() + rows.tobytes()).hexdigest()
    answers = drawn.query[0].size
    outcomes = Outcomes.pack(correct.tolist(), metric="top1", cases=cases, out_of=answers)
    return Findings({"top1": mean_share(correct / answers)}, outcomes=outcomes)
