"""The end of `fit`: score the chosen model once, and write its export, card and report."""

import copy
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from trunkhub import Dataset, Result, write_card
from trunkhub.hardware import Device
from trunkhub_eval import classify, report, retrieval
from trunkhub_export import Extractor, accelerate, export, load_extractor
from trunkhub_export.extractors.acceleration import path_of
from trunkhub_export.extractors.cache import Features, extract, remember
from trunkhub_export.extractors.eager import EagerExtractor
from trunkhub_export.head import nearest_mean_head
from trunkhub_train.fitting.adapters import LinearAdapter
from trunkhub_train.fitting.folder import FitFolder
from trunkhub_train.fitting.result import FitResult


class Fitted(NamedTuple):
    """The two parts of the run's model."""

    backbone: EagerExtractor
    adapter: LinearAdapter


def finish(
    run: FitFolder,
    data: Dataset,
    start: EagerExtractor,
    fitted: Fitted,
    device: Device,
    began: float,
) -> FitResult:
    model = accelerate(load_extractor(run.model, device=device), **path_of(fitted.backbone))
    for images in (data.splits[name] for name in ("train", "test") if name in data.splits):
        remember(model, Features(images, fitted.adapter(extract(fitted.backbone, images).values)))
    train = extract(start, data.splits["train"])
    start = copy.copy(start)  # which names classes as the model does, by their means
    start.head = nearest_mean_head(train.values, train.labels, data.classes)
    results = {"start": _measure(start, data, run.path / "start"), "model": _measure(model, data)}
    assert model.provenance is not None
    assert model.provenance.adapter is not None
    result = FitResult(
        run=run.path,
        candidates=model.provenance.adapter.candidates,
        test={
            name: {"top1": found[0].metrics["top1"], "map": found[1].metrics["map"]}
            for name, found in results.items()
            if "test" in data.splits
        },
        test_images=results["model"][0].data.sizes.get("test", 0),
        seconds=0,
    )
    export(run.model, result.onnx, data=data, device=device)
    write_card(run.model)
    report([*results["start"], model], result.report)
    result = result.model_copy(update={"seconds": round(time.monotonic() - began, 1)})
    run.update(result=result.model_dump(mode="json", include=set(FitResult.model_fields) - {"run"}))
    shutil.rmtree(run.training, ignore_errors=True)
    return result


def restore(result: FitResult, data: Dataset) -> FitResult:
    """Write again whichever of a finished run's export, card and report has been removed."""
    if not result.onnx.exists():
        export(result.model, result.onnx, data=data)
    if not result.card.exists():
        write_card(result.model)
    if not result.report.exists():
        report([*sorted((result.run / "start").glob("*.json")), result.model], result.report)
    return result


def _measure(model: Extractor, data: Dataset, folder: Path | None = None) -> list[Result]:
    """Without a test split, the report can at least show the training images."""
    if "test" not in data.splits:
        return [classify(model, data, split="train", out=folder and folder / "classify.json")]
    return [
        classify(model, data, split="test", out=folder and folder / "classify.json"),
        retrieval(model, data, out=folder and folder / "retrieval.json"),
    ]
