"""The shape of a model's feature space."""

import math
from typing import Unpack

import numpy as np

from trunkhub import ImageSet, Result
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.metrics import geometry as measure
from trunkhub_eval.options import EvalOptions, refuse_predictions
from trunkhub_eval.scores import Scores
from trunkhub_export.running.cache import Features
from trunkhub_export.running.classes import UNKNOWN, match_head


def geometry(model: Model, data: Data, **options: Unpack[EvalOptions]) -> Result:
    """Measure neural collapse, the covariance's spectrum and the intrinsic dimension.

    NC2 is null unless the model's head knows the classes of `data`, NC3 and NC4 unless those are
    all that it knows, and `log_det` if the covariance is singular. `icda` needs domains.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: The split, device and other `EvalOptions`.

    Returns:
        The stored result. Its metrics include `nc1` to `nc4`, `pc_id`, `log_det` and `twonn`.
    """
    refuse_predictions(options, "geometry")
    evaluator = Evaluator(model, data, uses_train=False, **options)
    scored = evaluator.features(evaluator.scored)
    count, width = scored.values.shape
    fractions = measure.spectrum(scored.values)
    rank = np.count_nonzero(fractions)
    if count <= width:
        evaluator.note(
            f"{count} images cannot span {width} dimensions, so the spectral measures read low; "
            "compare them only between models on the same images."
        )
    singletons = np.count_nonzero(np.bincount(scored.labels) == 1)
    if singletons:
        evaluator.note(f"Classes of one image, whose spread NC1 cannot count: {singletons}.")

    scores = Scores(
        {
            "nc1": measure.nc1(scored.values, scored.labels),
            **_head_collapse(evaluator, scored),
            "pc_id": measure.pc_id_of_spectrum(fractions),
            "spectral_entropy": measure.spectral_entropy(fractions),
            "log_det": measure.pseudo_log_det(fractions) if rank == width else math.nan,
            "pseudo_log_det": measure.pseudo_log_det(fractions),
            "rank": float(rank),
            "twonn": measure.twonn(scored.values),
        },
        {
            "dimensions": width,
            "spectrum": [float(f"{fraction:.4g}") for fraction in fractions[:rank]],
        },
    )

    used: dict[str, ImageSet] = {evaluator.split: scored.images}
    if evaluator.dataset.domains:
        source = _source_images(evaluator, scored)
        alignments = _alignments(source, scored)
        scores.metrics["icda"] = (
            float(np.mean(list(alignments.values()))) if alignments else math.nan
        )
        scores.details["icda"] = alignments
        if source is not scored:
            used["train"] = source.images
    return evaluator.finish("geometry", {}, scores, **used)


def _head_collapse(evaluator: Evaluator, scored: Features) -> dict[str, float]:
    head = evaluator.extractor.head
    undefined = dict.fromkeys(("nc2", "nc3", "nc4"), math.nan)
    if not head or head.scoring == "cosine":  # Class means are no classifier layer.
        return undefined

    classes, means = measure.class_means(scored.values, scored.labels)
    matched = match_head(head, evaluator.dataset.classes, evaluator.dataset.listed_classes)
    outputs = matched.outputs[classes]
    if (outputs == UNKNOWN).any():
        return undefined
    if len(set(outputs)) < len(head.weight):
        evaluator.note("NC3 and NC4 need images of all the head's classes.")
        return undefined | {"nc2": measure.nc2(head.weight)}

    weight = head.weight[outputs]
    bias = head.bias[outputs]
    return {
        "nc2": measure.nc2(weight),
        "nc3": measure.nc3(weight, means),
        "nc4": measure.nc4(weight, bias, means),
    }


def _source_images(evaluator: Evaluator, scored: Features) -> Features:
    """A test split of one held-out domain is compared with the training domains."""
    domains = np.unique(scored.images.domain_labels)
    if len(domains) == 1 and evaluator.split == "test" and "train" in evaluator.dataset.splits:
        train = evaluator.train
        others = train.domain_labels != domains[0]
        if others.any():
            return evaluator.features(train.subset(others))
    return scored


def _alignments(source: Features, target: Features) -> dict[str, float]:
    """ICDA of each target domain against all other domains together."""
    alignments = {}
    for domain, name in enumerate(target.images.domains):
        is_source = ~np.isin(source.images.domain_labels, (domain, -1))
        is_target = target.images.domain_labels == domain
        if is_target.any():
            alignments[name] = measure.icda(
                source.values,
                np.where(is_source, source.labels, -1),
                target.values,
                np.where(is_target, target.labels, -1),
            )
    return {name: value for name, value in alignments.items() if not math.isnan(value)}
