"""Accuracy, megabytes and milliseconds of small and large backbones, in float32 and int8.

Each backbone goes through `fit` and `export`. DINOv2 stays frozen. Any other gets --time minutes to
fine-tune, as it has no attention pooling. The files are then scored on DATA's test split, and timed
from one photo's bytes to its class.
"""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub import Dataset, ImageSet, open_data
from trunkhub_export import ExportError, export
from trunkhub_export.running.cache import extract
from trunkhub_serve import Predictor, load_predictor
from trunkhub_train import fit

PEER = "The same model in float32."
TARGET = "An int8 file that `export` accepts loses at most 2 points of top-1."

BACKBONES = ["timm/mobilenetv3_large_100.ra_in1k", "facebook/dinov2-small", "facebook/dinov2-base"]


def export_int8(run: Path, data: Dataset) -> Path | None:
    """Return None if the export's own check refuses the file."""
    file = run.with_name(f"{run.name}-int8.onnx")
    refusal = file.with_suffix(".refused")
    if not file.exists() and not refusal.exists():
        try:
            export(run, file, int8=True, data=data)
        except ExportError as error:
            refusal.write_text(str(error))
    return file if file.exists() else None


def top1_of(predictor: Predictor, images: ImageSet) -> float:
    embeddings = extract(predictor.extractor, images).values
    predictions = predictor.from_embeddings(embeddings, list(images.paths()))
    answers = np.array([prediction.label for prediction in predictions])
    return 100 * float(np.mean(answers == np.array(images.classes)[images.labels]))


def measure(
    report: Report, data: str, init: list[str] = BACKBONES, time: float = 5, rounds: int = 20
) -> None:
    source = open_data(data)
    test = source.split("test")
    for backbone in init:
        name = Path(backbone).name
        minutes = 0 if "dinov2" in name else time
        result = fit(source, report.scratch / name, init=backbone, time=minutes)
        float_top1 = result.test["model"]["top1"]
        for precision, file in (
            ("float32", result.onnx),
            ("int8", export_int8(result.run, source)),
        ):
            row = {"Backbone": name, "Precision": precision}
            if file is None:
                report.add(row | {"Top-1": "refused"})
                continue
            predictor = load_predictor(file, device="cpu")
            top1 = float_top1 if precision == "float32" else top1_of(predictor, test)
            seconds = race({"photo": partial(predictor, test.read(0))}, rounds)["photo"]
            size = file.stat().st_size / 1e6
            report.add(row | {"Top-1": top1, "MB": size, "ms a photo": 1000 * seconds})
            if precision == "int8":
                report.check(name, top1 >= float_top1 - 2)
