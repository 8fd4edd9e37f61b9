"""Few-shot classification: N-way K-shot episodes."""

import hashlib
from typing import Any, Literal, Unpack

import numpy as np

from trunkhub import ImageSet, InputError, Result, open_data
from trunkhub.core.errors import as_option
from trunkhub.formats.results import Outcomes
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.metrics.episodes import Episodes, sample_episodes, solve_episodes
from trunkhub_eval.metrics.intervals import mean_fraction
from trunkhub_eval.options import (
    EvalOptions,
    check_at_least,
    check_choice,
    check_seed,
    refuse_predictions,
)
from trunkhub_eval.scores import Scores
from trunkhub_export.arrays import Ints
from trunkhub_export.running.cache import Features

FewShotMethod = Literal["protonet", "matchingnet", "simpleshot", "finetune", "finetune-frozen"]


def fewshot(
    model: Model,
    data: Data,
    *,
    method: FewShotMethod = "protonet",
    ways: int = 5,
    shots: int = 1,
    queries: int = 15,
    episodes: int = 2000,
    seed: int = 0,
    base: Data | None = None,
    inductive: bool = False,
    **options: Unpack[EvalOptions],
) -> Result:
    """Score a model on seeded N-way K-shot episodes.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        method: How to learn from the examples. `finetune` adapts the whole network, so it needs
            an eager model. The others run on cached features.
        ways: Classes in an episode.
        shots: Examples of each class.
        queries: Images of each class to classify.
        episodes: Episodes to average.
        seed: Decides the episodes.
        base: For `simpleshot`: the data that the model learnt from, whose mean is subtracted.
        inductive: For `finetune`: do not also lower the entropy of the queries.
        **options: The split, device and other `EvalOptions`.

    Returns:
        The stored result. Its metric `top1` is the mean over the episodes.
    """
    _check(method, base, inductive)
    check_at_least(2, ways=ways)
    check_at_least(1, shots=shots, queries=queries, episodes=episodes)
    check_seed(seed)
    refuse_predictions(options, "fewshot")
    way = {options.get("precision"), options.get("runtime")}
    if method == "finetune" and not way <= {None, "fp32", "eager"}:
        raise InputError(
            f"finetune trains eagerly in float32; drop {as_option('precision')} and "
            f"{as_option('runtime')}"
        )
    evaluator = Evaluator(model, data, uses_train=False, keeps_crop=True, **options)
    if method == "finetune" and evaluator.extractor.runtime != "eager":
        raise InputError(
            f"finetune trains the whole network, which the exported {evaluator.extractor.name} "
            "cannot; name the model itself, or use finetune-frozen"
        )
    _count_small_classes(evaluator, evaluator.scored, ways, shots + queries)  # before the long part
    scored = evaluator.features(evaluator.scored)
    if small := _count_small_classes(evaluator, scored.images, ways, shots + queries):
        evaluator.note(f"Classes left out, with fewer than {shots + queries} images: {small}.")
    learnt = evaluator.extractor.head.classes if evaluator.extractor.head else None
    if set(learnt or ()) & {evaluator.dataset.classes[label] for label in np.unique(scored.labels)}:
        evaluator.note("The model trained on some of these classes, so they are not new to it.")
    shape = {"ways": ways, "shots": shots, "queries": queries, "seed": seed}
    sampled = sample_episodes(scored.labels, count=episodes, **shape)
    settings: dict[str, Any] = {"method": method, **shape, "episodes": episodes}
    used: dict[str, ImageSet] = {evaluator.split: scored.images}
    if method == "simpleshot" and base is None and "base" in evaluator.dataset.class_sets:
        base = evaluator.dataset
    if method == "finetune":
        from trunkhub_eval.probes.finetune import finetune_episodes

        settings["inductive"] = inductive
        correct = finetune_episodes(
            evaluator.extractor, scored.images, sampled, inductive=inductive
        )
    elif base is None:
        if method == "simpleshot":
            evaluator.note("Without base data SimpleShot only normalises (L2N, not CL2N).")
        correct = solve_episodes(scored.values, sampled, method)
    else:
        source = open_data(base)
        train = evaluator.features(source.split("train"), source)
        used["base"] = train.images
        mean = train.values.mean(axis=0, dtype=np.float64)
        correct = solve_episodes(scored.values, sampled, method, base_mean=mean.astype(np.float32))
    return evaluator.finish("fewshot", settings, _scores(scored, sampled, correct), **used)


def _check(method: FewShotMethod, base: Data | None, inductive: bool) -> None:
    check_choice("method", method, FewShotMethod)
    if base is not None and method != "simpleshot":
        raise InputError(f"{method} takes no base data; only simpleshot does")
    if inductive and method != "finetune":
        raise InputError(f"{method} is always inductive; the option belongs to finetune")


def _count_small_classes(evaluator: Evaluator, images: ImageSet, ways: int, needed: int) -> int:
    _, sizes = np.unique(images.labels, return_counts=True)
    if (enough := int(np.count_nonzero(sizes >= needed))) < ways:
        wider = "" if evaluator.split == "all" else f", or use {as_option('split', 'all')}"
        raise InputError(
            f"an episode needs {ways} classes of {needed} images (shots + queries), but "
            f"{evaluator.dataset.name} has {enough} such with "
            f"{as_option('split', evaluator.split)} "
            f"(the largest has {sizes.max()}); lower {as_option('ways')}, {as_option('shots')} or "
            f"{as_option('queries')}{wider}"
        )
    return len(sizes) - enough


def _scores(scored: Features, sampled: Episodes, correct: Ints) -> Scores:
    rows = np.concatenate([sampled.support, sampled.query], axis=2).astype("<i8")
    cases = hashlib.sha256(scored.images.fingerprint.encode() + rows.tobytes()).hexdigest()
    answers = sampled.query[0].size
    outcomes = Outcomes.pack(correct.tolist(), metric="top1", cases=cases, out_of=answers)
    return Scores({"top1": mean_fraction(correct / answers)}, outcomes=outcomes)
