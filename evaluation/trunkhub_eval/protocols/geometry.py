"""The shape of a model's feature space."""

import math

import numpy as np

from trunkhub import ImageSet, Result
from trunkhub.files import PathLike
from trunkhub.hardware import Device
from trunkhub_eval.features import Features
from trunkhub_eval.findings import Findings
from trunkhub_eval.heads import UNKNOWN, match_head
from trunkhub_eval.metrics import geometry as measure
from trunkhub_eval.splits import Split
from trunkhub_eval.trial import Data, Model, Trial


def geometry(
    model: Model,
    data: Data,
    *,
    split: Split = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Measure neural collapse, the covariance's spectrum and the intrinsic dimension.

    NC2 is null unless the model's head knows the classes of `data`, NC3 and NC4 unless those are
    all that it knows, and `log_det` if the covariance is singular. `icda` needs domains.
    """
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    scored = trial.features(trial.scored)
    count, width = scored.values.shape
    shares = measure.spectrum(scored.values)
    rank = np.count_nonzero(shares)
    if count <= width:
        trial.note(
            f"{count} images cannot span {width} dimensions, so the spectral measures read low; "
            "compare them only between models on the same images."
        )
    if lone := np.count_nonzero(np.bincount(scored.labels) == 1):
        trial.note(f"Classes of one image, whose spread NC1 cannot count: {lone}.")
    findings = Findings(
        {
            "nc1": measure.nc1(scored.values, scored.labels),
            **_head_collapse(trial, scored),
            "pc_id": measure.pc_id_of_spectrum(shares),
            "spectral_entropy": measure.spectral_entropy(shares),
            "log_det": measure.pseudo_log_det(shares) if rank == width else math.nan,
            "pseudo_log_det": measure.pseudo_log_det(shares),
            "rank": float(rank),
            "twonn": measure.twonn(scored.values),
        },
        {"dimensions": width, "spectrum": [float(f"{share:.4g}") for share in shares[:rank]]},
    )
    used: dict[str, ImageSet] = {split: scored.images}
    if trial.dataset.domains:
        source = _source_images(trial, scored)
        alignments = _alignments(source, scored)
        findings.metrics["icda"] = float(np.mean([*alignments.values()] or math.nan))
        findings.details["icda"] = alignments
        used |= {} if source is scored else {"train": source.images}
    return trial.finish("geometry", {}, findings, **used)


def _head_collapse(trial: Trial, scored: Features) -> dict[str, float]:
    if head := trial.extractor.head:
        classes, means = measure.class_means(scored.values, scored.labels)
        outputs = match_head(head, trial.dataset.classes).outputs[classes]
        if (outputs != UNKNOWN).all():
            if len(set(outputs)) < len(head.weight):
                trial.note("NC3 and NC4 need images of all the head's classes.")
                return {"nc2": measure.nc2(head.weight), "nc3": math.nan, "nc4": math.nan}
            weight, bias = head.weight[outputs], head.bias[outputs]
            return {
                "nc2": measure.nc2(weight),
                "nc3": measure.nc3(weight, means),
                "nc4": measure.nc4(weight, bias, means),
            }
    return dict.fromkeys(("nc2", "nc3", "nc4"), math.nan)


def _source_images(trial: Trial, scored: Features) -> Features:
    """A test split of one held-out domain is compared with the training domains."""
    domains = np.unique(scored.images.domain_labels)
    if len(domains) == 1 and trial.split == "test" and "train" in trial.dataset.splits:
        train = trial.train
        if (others := train.domain_labels != domains[0]).any():
            return trial.features(train.subset(others))
    return scored


def _alignments(source: Features, target: Features) -> dict[str, float]:
    """ICDA of each target domain against all other domains together."""
    alignments = {}
    for domain, name in enumerate(target.images.domains):
        is_source = ~np.isin(source.images.domain_labels, (domain, -1))
        if (is_target := target.images.domain_labels == domain).any():
            alignments[name] = measure.icda(
                source.values,
                np.where(is_source, source.labels, -1),
                target.values,
                np.where(is_target, target.labels, -1),
            )
    return {name: value for name, value in alignments.items() if not math.isnan(value)}
