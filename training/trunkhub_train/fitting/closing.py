"""The end of `fit`: score the chosen model once, and write its export, card and report."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trunkhub import Dataset, Result, write_card
from trunkhub.core.console import log, muted
from trunkhub.core.hardware import Device
from trunkhub.formats.model_folder import EXPORTS
from trunkhub.formats.results import store_result
from trunkhub.formats.verdict import CROSS_VALIDATED, beats_majority, verdict
from trunkhub_eval import classify, retrieval
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.scores import classification, majority_baseline
from trunkhub_export import Extractor, accelerate, export, load_extractor
from trunkhub_export.arrays import Floats
from trunkhub_export.running.cache import Features, extract, remember
from trunkhub_train.fitting.assessment import FEWEST_TEST_OBJECTS, cross_validate, learning_curve
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.classifiers import fit_classifier
from trunkhub_train.fitting.folder import MODEL, REPORT, START, FitFolder
from trunkhub_train.fitting.folds import Validation
from trunkhub_train.fitting.page import write_page
from trunkhub_train.fitting.result import FitResult
from trunkhub_train.fitting.saving import FinalModel
from trunkhub_train.fitting.splitting import Split


def complete_draft(
    draft: Path, run: Path, final: FinalModel, split: Split, validation: Validation, device: Device
) -> FitResult:
    """Add the results, the export, the card and the report to the model in `draft`."""
    choice = final.choice
    model = _like(choice.winner.backbone, load_extractor(draft / MODEL, device=device))
    _remember(model, final.embeddings, split)
    result = FitResult(
        run=run,
        candidates=tuple(each.record(chosen=each is choice.winner) for each in choice.table),
        advice=choice.advice,
        learning_curve=learning_curve(
            choice.pretrained.embedder.activations.pooled, validation, split.classes
        ),
    )
    if "test" in split.dataset.splits:
        result = _with_scores(result, model, draft, final, split, validation, device)

    log.info("Exporting the model to ONNX")
    with muted():  # the log would name the draft
        onnx = draft / MODEL / EXPORTS / "model.onnx"
        export(draft / MODEL, onnx, data=split.dataset, device=device)
        write_card(draft / MODEL)
    write_page(draft / REPORT, result, draft / MODEL, split.source)
    return result


def restore(run: FitFolder, data: Dataset) -> FitResult:
    """Write again whichever of a finished run's export, card and report has been removed."""
    result = run.result
    if not result.onnx.exists():
        export(result.model, result.onnx, data=data)
    if not result.card.exists():
        write_card(result.model)
    if not result.report.exists():
        write_page(result.report, result, result.model, data)
    return result


def _with_scores(
    result: FitResult,
    model: Extractor,
    draft: Path,
    final: FinalModel,
    split: Split,
    validation: Validation,
    device: Device,
) -> FitResult:
    # The model's own stored split makes `eval` of the user's DATA repeat these very results.
    data = split.dataset
    start = _pretrained(final, split, device)
    with muted():  # the log would name the draft
        named = classify(model, data, split="test")
        start_named = classify(start, data, split="test", out=draft / START / "classify.json")
        start_found = retrieval(start, data, out=draft / START / "retrieval.json")
        test = {
            "start": _figures(start_named) | {"map": start_found.metrics["map"]},
            "model": _figures(named) | {"map": retrieval(model, data).metrics["map"]},
        }
    crossed = []
    if named.details["objects"] < FEWEST_TEST_OBJECTS and len(validation.image_folds()) > 1:
        crossed = [_cross_validated(named, final, split, validation)]
        with muted():
            store_result(crossed[0], draft / MODEL)
    classes = named.details["classes"]
    changes = {
        "verdict": tuple(verdict([named, *crossed])),
        "beats_majority": beats_majority([named, *crossed]),
        "test": test,
        "test_images": named.data.sizes["test"],
        "test_objects": named.details["objects"],
        "cross_validated": _figures(crossed[0]) if crossed else None,
        "classes": {
            name: classes[name] | {"measured": classes[name]["objects"] > 1}
            for name in sorted(classes, key=lambda name: classes[name]["recall"])
        },
    }
    return result.model_copy(update=changes)


def _figures(result: Result) -> dict[str, float | None]:
    figures: dict[str, float | None] = {"majority": result.details["majority"]["top1"]}
    for name, metric in (("top1", "top1"), ("balanced", "mean_per_class")):
        figures[name] = result.metrics[metric]
        figures[f"{name}_low"], figures[f"{name}_high"] = result.intervals[metric]
    return figures


def _cross_validated(
    on_test: Result, final: FinalModel, split: Split, validation: Validation
) -> Result:
    rows, logits = cross_validate(final.choice, split, validation)
    images = split.images.subset(rows)
    answers = predict([(slice(None), logits)], split.labels[rows])
    scores = classification(answers, images, split.classes)
    train = split.dataset.splits["train"]
    details = {name: scores.details[name] for name in ("objects", "classes")}
    details["majority"] = majority_baseline(answers.correct, images, train)
    settings: dict[str, object] = {"split": CROSS_VALIDATED}
    if final.choice.winner.backbone.is_fine_tuned:
        settings["frozen"] = True
    changes = {
        "data": split.dataset.record(**{CROSS_VALIDATED: images}),
        "settings": settings,
        "metrics": scores.values,
        "intervals": scores.intervals,
        "details": details,
        "outcomes": None,
    }
    return on_test.model_copy(update=changes)


def _pretrained(final: FinalModel, split: Split, device: Device) -> Extractor:
    """Return the best start as it is, with the classifier that validated best on it."""
    pretrained = final.choice.pretrained
    backbone = pretrained.backbone
    mode = backbone.preprocessing.crop_mode
    start = load_extractor(backbone.init, device=device, image_size=backbone.size, crop_mode=mode)
    start = _like(backbone, start)
    if not backbone.has_last_layer:
        _remember(start, pretrained.embedder.activations.pooled, split)
    train = extract(start, split.dataset.splits["train"])
    labels = split.labels[split.rows("train")]
    head = fit_classifier(pretrained.classifier, train.values, labels, len(split.classes))
    return start.with_head(replace(head, classes=split.classes))


def _like(backbone: Backbone, extractor: Extractor) -> Extractor:
    """Compute in the backbone's precision, so that its features may stand for the extractor's."""
    return extractor if backbone.dtype is None else accelerate(extractor, precision="bf16")


def _remember(extractor: Extractor, embeddings: Floats, split: Split) -> None:
    rows = np.flatnonzero(np.isin(split.sides, ("train", "val", "test")))
    remember(extractor, Features(split.images.subset(rows), embeddings[rows]))
