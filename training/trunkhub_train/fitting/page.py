"""The report of `fit`: one page that says whether to ship the model, and what to do next."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from trunkhub import Dataset, ImageSet, __version__
from trunkhub.core.files import write_text
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.thumbnails import data_uri, thumbnail
from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.held_out import HeldOut, read_held_out
from trunkhub.formats.model_folder import CandidateRecord, provenance_of, read_config
from trunkhub_eval.reporting.plots import plot_line
from trunkhub_export.arrays import Floats, Ints
from trunkhub_train.fitting.result import FitResult, LearningPoint

_PICTURES_OF_A_CLASS = 12
_MOST_PICTURES = 240
_WORTHWHILE_GAIN = 2.0  # points of accuracy, from doubling the photos
_GROWING_LISTED = 5


@dataclass(frozen=True)
class Mistake:
    file: str
    answer: str
    probability: float
    picture: str | None


@dataclass(frozen=True)
class ClassRow:
    name: str
    images: int
    objects: int
    mistakes: list[Mistake]


def render_page(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(version=__version__, **values)


def picture_of(images: ImageSet, row: int) -> str | None:
    try:
        return data_uri("jpeg", thumbnail(images.image(row)))
    except UnreadableImageError:
        return None


def write_page(out: Path, result: FitResult, model: Path, data: Dataset) -> None:
    provenance = provenance_of(read_config(model), str(model))
    assert provenance is not None
    assert provenance.adapter is not None
    adapter = provenance.adapter
    role = "test" if result.test else "validation"
    scored = read_held_out(model, provenance.name).of_role(role)
    rule = provenance.decision or DecisionRule(goal="")
    answers = rule.answers(scored.probabilities)
    confidence = scored.probabilities[np.arange(len(scored)), answers]
    images = data.images.subset(data.images.labels >= 0)
    chosen = next(each for each in result.candidates if each.chosen)
    run = shlex.quote(result.run.name)  # the page may be sent on, so it holds no local path
    commonest = adapter.classes[np.bincount(scored.labels, minlength=1).argmax()]

    page = render_page(
        "report.html",
        result=result,
        data_name=data.name,
        notes=provenance.data.notes if provenance.data else (),
        chosen=chosen,
        reason=_reason(chosen, result.candidates[0]),
        role=role,
        classes=_class_rows(scored, answers, confidence, adapter.classes, images),
        threshold=adapter.threshold,
        refused=_percent(scored.similarities < (adapter.threshold or -1)),
        decision=provenance.decision,
        right_by_rule=_percent(answers == scored.labels),
        unsure=_percent(confidence < rule.sure_from),
        coverage_plot=_coverage_plot(answers == scored.labels, confidence),
        commands={
            "review": f"trunkhub review {run} --out review.csv",
            "precision": f"trunkhub calibrate {run} --precision 0.95",
            "cost": f"trunkhub calibrate {run} --normal {shlex.quote(commonest)} --miss-cost 20",
        },
        **_learning(result.learning_curve),
    )
    write_text(out, page)


def _percent(mask: np.ndarray) -> float:
    return 100 * float(mask.mean()) if len(mask) else 0.0


def _reason(chosen: CandidateRecord, pretrained: CandidateRecord) -> str:
    if chosen.top1 is None or pretrained.top1 is None:
        return "There were too few objects to compare candidates on."
    if chosen.name == pretrained.name:
        return "No other candidate did clearly better in validation without doing harm."
    # A run that an earlier release stored has no count.
    photos = f"{chosen.images} held-out photos" if chosen.images else "the photos"
    return (
        f"In validation it named {chosen.top1:.0f}% of {photos} and searched with an mAP of "
        f"{chosen.known:.0f}, where the pretrained features reached {pretrained.top1:.0f}% and "
        f"{pretrained.known:.0f}."
    )


def _class_rows(
    scored: HeldOut, answers: Ints, confidence: Floats, classes: tuple[str, ...], images: ImageSet
) -> list[ClassRow]:
    row_of = {digest: row for row, digest in enumerate(images.digests().tolist())}
    is_right = answers == scored.labels
    labels = sorted(np.unique(scored.labels), key=lambda k: is_right[scored.labels == k].mean())
    pictures_left = _MOST_PICTURES
    rows = []
    for label in labels:
        in_class = scored.labels == label
        wrong = np.flatnonzero(in_class & ~is_right)
        mistakes = []
        for place, index in enumerate(wrong[np.argsort(-confidence[wrong], kind="stable")]):
            row = row_of.get(scored.digests[index])
            picture = None
            if row is not None and place < _PICTURES_OF_A_CLASS and pictures_left:
                picture = picture_of(images, row)
                pictures_left -= 1
            file = "a photo that is no longer in the data" if row is None else images.path(row)
            answer = classes[answers[index]]
            mistakes.append(Mistake(file, answer, float(confidence[index]), picture))
        objects = len(np.unique(scored.objects[in_class]))
        rows.append(ClassRow(classes[label], int(in_class.sum()), objects, mistakes))
    return rows


def _coverage_plot(is_right: np.ndarray, confidence: Floats) -> str | None:
    if not len(is_right):
        return None
    ranked = is_right[np.argsort(-confidence, kind="stable")]
    counts = np.unique(np.linspace(0.1 * len(ranked), len(ranked), 90).round().clip(min=1))
    accuracies = 100 * ranked.cumsum()[counts.astype(int) - 1] / counts
    shares = 100 * counts / len(ranked)
    return plot_line(shares.tolist(), accuracies.tolist(), "photos answered (%)", "right (%)")


def _learning(curve: tuple[LearningPoint, ...]) -> dict[str, Any]:
    if len(curve) < 2 or curve[-2].images == curve[-1].images:
        return {"curve_plot": None}
    half, whole = curve[-2:]
    gain = whole.balanced - half.balanced
    change = (
        f"Going from half of the objects to all changed balanced accuracy by {gain:+.1f} points"
    )
    outlook = "would probably help" if gain >= _WORTHWHILE_GAIN else "would probably help little"
    gains = {name: recall - half.recalls[name] for name, recall in whole.recalls.items()}
    growing = [
        name
        for name in sorted(gains, key=lambda name: -gains[name])
        if gains[name] >= _WORTHWHILE_GAIN and whole.recalls[name] < 100
    ]
    sizes = [point.images for point in curve]
    scores = [point.balanced for point in curve]
    return {
        "more_photos": f"{change}, so photos of more objects {outlook}.",
        "growing": growing[:_GROWING_LISTED],
        "curve_plot": plot_line(sizes, scores, "training photos", "balanced accuracy (%)"),
    }
