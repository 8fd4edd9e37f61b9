"""Protocols that fit nothing: classification by nearest neighbours, and retrieval."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from trunkhub import InputError, Result
from trunkhub.data.grouping.groups import object_numbers
from trunkhub_eval.evaluator import VERSIONS, Data, Evaluator, Model
from trunkhub_eval.metrics.accuracy import RankedAnswers, predict
from trunkhub_eval.metrics.intervals import mean_fraction, proportion
from trunkhub_eval.metrics.neighbours import TEMPERATURE, rank_gallery, vote
from trunkhub_eval.options import (
    GalleryKind,
    HeldOutSplit,
    KnnOptions,
    RetrievalOptions,
    check_at_least,
    check_choice,
    refuse_predictions,
    split_options,
)
from trunkhub_eval.protocols.probing import note_unseen_classes
from trunkhub_eval.scores import Scores, classification, outcomes_of
from trunkhub_export.arrays import Floats, Ints, blocks
from trunkhub_export.running.cache import memoized
from trunkhub_export.running.similarity import nearest


def knn(model: Model, data: Data, **options: Unpack[KnnOptions]) -> Result:
    """Classify by the `k` most similar training images, each voting exp(cosine / 0.07).

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: Any of `KnnOptions`.

    Returns:
        The stored result. Its metrics are `top1` and `mean_per_class`.
    """
    options, shared = split_options(KnnOptions, options)
    k = options["k"]

    check_at_least(1, k=k)
    check_choice("split", shared.get("split") or "test", HeldOutSplit)
    evaluator = Evaluator(model, data, **shared)
    train = evaluator.features(evaluator.train)
    scored = evaluator.features(evaluator.scored)
    if k > len(train):
        evaluator.note(f"There are only {len(train)} training images, so all of them vote.")
    note_unseen_classes(evaluator, scored.images, train.images)

    classes = evaluator.dataset.classes
    arguments = train.values, train.labels, scored.values, scored.labels, k, len(classes)
    name = f"knn {VERSIONS['knn']} {TEMPERATURE}"
    predictions = RankedAnswers(**memoized(name, _vote, *arguments))
    scores = classification(predictions, scored.images, classes, ranked=False)
    used = {"train": train.images, evaluator.split: scored.images}
    return evaluator.finish("knn", {"k": k, "temperature": TEMPERATURE}, scores, **used)


def _vote(
    gallery: Floats, labels: Ints, queries: Floats, truth: Ints, k: int, num_classes: int
) -> dict[str, NDArray[Any]]:
    similarities, rows = nearest(gallery, queries, k)
    parts = blocks(len(queries), 4096)
    votes = ((part, vote(similarities[part], labels[rows[part]], num_classes)) for part in parts)
    return vars(predict(votes, truth))


def retrieval(model: Model, data: Data, **options: Unpack[RetrievalOptions]) -> Result:
    """Rank a gallery by cosine similarity for each scored image.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: Any of `RetrievalOptions`.

    Returns:
        The stored result. Its metrics are `recall_at_K` and `map`, over the whole gallery.
    """
    options, shared = split_options(RetrievalOptions, options)
    gallery = options["gallery"]

    refuse_predictions(shared, "retrieval")
    check_choice("gallery", gallery, GalleryKind)
    check_at_least(1, k=min(options["k"], default=0))
    evaluator = Evaluator(model, data, **shared)
    train = evaluator.features(evaluator.train) if gallery == "train" else None
    queries = evaluator.features(evaluator.scored)
    pool = train or queries
    rankings = rank_gallery(
        pool.values, pool.labels, queries.values, queries.labels, leave_one_out=train is None
    )
    if not len(rankings.queries):
        raise InputError(
            f"no scored image of {evaluator.dataset.name} has another of its class in the gallery; "
            "add images, or choose another gallery or split"
        )
    unmatched = len(queries) - len(rankings.queries)
    if unmatched:
        evaluator.note(f"Queries left out, with none of their class in the gallery: {unmatched}.")

    cutoffs = sorted(set(options["k"]))
    scored = queries.images.subset(rankings.queries)
    objects = object_numbers(scored)
    hits = {f"recall_at_{n}": np.less(rankings.first_match, n) for n in cutoffs}
    scores = Scores({metric: proportion(hit, objects) for metric, hit in hits.items()})
    scores.metrics["map"] = mean_fraction(rankings.average_precision, objects)
    first_metric = f"recall_at_{cutoffs[0]}"
    scores.outcomes = outcomes_of(hits[first_metric], first_metric, scored)
    used = {"train": train.images} if train else {}
    used[evaluator.split] = queries.images
    return evaluator.finish("retrieval", {"k": cutoffs, "gallery": gallery}, scores, **used)
