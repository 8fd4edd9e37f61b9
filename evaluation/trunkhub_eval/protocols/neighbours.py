"""Protocols that fit nothing: classification by nearest neighbours, and retrieval."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from trunkhub import InputError, Result
from trunkhub.files import PathLike
from trunkhub.formats.results import Outcomes
from trunkhub.hardware import Device
from trunkhub_eval.arrays import blocks
from trunkhub_eval.findings import Findings, classification
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.metrics.intervals import mean_share, proportion
from trunkhub_eval.metrics.neighbours import TEMPERATURE, nearest, rank_gallery, vote
from trunkhub_eval.protocols.probing import note_unseen_classes
from trunkhub_eval.splits import HeldOutSplit, Split
from trunkhub_eval.trial import Data, Model, Trial, check_at_least, check_choice

Gallery = Literal["train", "self"]


def knn(
    model: Model,
    data: Data,
    *,
    k: int = 20,
    split: HeldOutSplit = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Classify by the `k` most similar training images, each voting exp(cosine / 0.07)."""
    check_at_least(1, k=k)
    check_choice("split", split, HeldOutSplit)
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    train, scored = trial.features(trial.train), trial.features(trial.scored)
    if k > len(train):
        trial.note(f"There are only {len(train)} training images, so all of them vote.")
    note_unseen_classes(trial, scored.images, train.images)
    classes = trial.dataset.classes
    similarities, rows = nearest(train.values, scored.values, k)
    predictions = predict(
        (vote(similarities[part], train.labels[rows[part]], len(classes)), scored.labels[part])
        for part in blocks(len(scored), 4096)
    )
    findings = classification(predictions, scored.images, classes, ranked=False)
    used = {"train": train.images, split: scored.images}
    return trial.finish("knn", {"k": k, "temperature": TEMPERATURE}, findings, **used)


def retrieval(
    model: Model,
    data: Data,
    *,
    k: Sequence[int] = (1, 5, 10),
    gallery: Gallery = "train",
    split: Split = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Rank a gallery by cosine for each scored image: recall at each `k`, and mAP over all of it.

    Recall is the share of queries with an image of their class among the first `k`. The gallery is
    the training images, or with `self` the other scored images.
    """
    check_choice("gallery", gallery, Gallery)
    check_at_least(1, k=min(k, default=0))
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    train = trial.features(trial.train) if gallery == "train" else None
    queries = trial.features(trial.scored)
    pool = train or queries
    found = rank_gallery(
        pool.values, pool.labels, queries.values, queries.labels, leave_one_out=train is None
    )
    if not len(found.queries):
        raise InputError(
            f"no scored image of {trial.dataset.name} has another of its class in the gallery; "
            "add images, or choose another gallery or split"
        )
    if alone := len(queries) - len(found.queries):
        trial.note(f"Queries left out, with none of their class in the gallery: {alone}.")
    cutoffs = sorted(set(k))
    findings = Findings({f"recall_at_{n}": proportion(found.first_match < n) for n in cutoffs})
    findings.metrics["map"] = mean_share(found.average_precision)
    findings.outcomes = Outcomes.pack(
        np.less(found.first_match, cutoffs[0]).tolist(),
        metric=f"recall_at_{cutoffs[0]}",
        cases=queries.images.subset(found.queries).fingerprint,
    )
    used = ({"train": train.images} if train else {}) | {split: queries.images}
    return trial.finish("retrieval", {"k": cutoffs, "gallery": gallery}, findings, **used)
