"""Few-shot classification: N-way K-shot episodes."""

import hashlib
from typing import Any, Unpack

import numpy as np

from trunkhub import ImageSet, InputError, Result, open_data
from trunkhub.core.errors import as_option
from trunkhub.formats.results import Outcomes
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.metrics.episodes import Episodes, sample_episodes, solve_episodes
from trunkhub_eval.metrics.intervals import mean_fraction
from trunkhub_eval.options import (
    FewShotMethod,
    FewShotOptions,
    check_at_least,
    check_choice,
    check_seed,
    refuse_predictions,
    split_options,
)
from trunkhub_eval.scores import Scores
from trunkhub_export.arrays import Ints
from trunkhub_export.running.cache import Features


def fewshot(model: Model, data: Data, **options: Unpack[FewShotOptions]) -> Result:
    """Score a model on seeded N-way K-shot episodes.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: Any of `FewShotOptions`.

    Returns:
        The stored result. Its metric `top1` is the mean over the episodes.
    """
    options, shared = split_options(FewShotOptions, options)
    method = options["method"]
    ways = options["ways"]
    shots = options["shots"]
    queries = options["queries"]
    episodes = options["episodes"]
    base = options["base"]
    inductive = options["inductive"]

    _check(method, base, inductive)
    check_at_least(2, ways=ways)
    check_at_least(1, shots=shots, queries=queries, episodes=episodes)
    check_seed(options["seed"])
    refuse_predictions(shared, "fewshot")
    backend_choices = {shared.get("precision"), shared.get("runtime")}
    if method == "finetune" and not backend_choices <= {None, "fp32", "eager"}:
        raise InputError(
            f"finetune trains eagerly in float32; drop {as_option('precision')} and "
            f"{as_option('runtime')}"
        )

    evaluator = Evaluator(model, data, uses_train=False, keeps_crop=True, **shared)
    if method == "finetune" and evaluator.extractor.runtime != "eager":
        raise InputError(
            f"finetune trains the whole network, which the exported {evaluator.extractor.name} "
            "cannot; name the model itself, or use finetune-frozen"
        )

    # Refuse too few classes before the slow extraction, and again after it, as unreadable images
    # may have been left out.
    _count_small_classes(evaluator, evaluator.scored, ways, shots + queries)
    scored = evaluator.features(evaluator.scored)
    small_classes = _count_small_classes(evaluator, scored.images, ways, shots + queries)
    if small_classes:
        evaluator.note(
            f"Classes left out, with fewer than {shots + queries} images: {small_classes}."
        )
    trained_classes = evaluator.extractor.head.classes if evaluator.extractor.head else None
    scored_classes = {evaluator.dataset.classes[label] for label in np.unique(scored.labels)}
    if scored_classes.intersection(trained_classes or ()):
        evaluator.note("The model trained on some of these classes, so they are not new to it.")

    sampling = {"ways": ways, "shots": shots, "queries": queries, "seed": options["seed"]}
    sampled = sample_episodes(scored.labels, count=episodes, **sampling)
    settings: dict[str, Any] = {"method": method, **sampling, "episodes": episodes}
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
    enough = int(np.count_nonzero(sizes >= needed))
    if enough < ways:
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
    queries_per_episode = sampled.query[0].size
    outcomes = Outcomes.pack(
        correct.tolist(), metric="top1", cases=cases, out_of=queries_per_episode
    )
    return Scores({"top1": mean_fraction(correct / queries_per_episode)}, outcomes=outcomes)
