"""Accuracy, megabytes and milliseconds of small and large backbones, in float32 and int8.

    python benchmarks/small_models.py DATA --out FOLDER [--time MINUTES] [--init MODEL ...]

Each backbone goes through `fit` and `export`. The files are then scored on DATA's test split and
timed on one photo, so run this on an otherwise idle machine. What FOLDER holds is not made again.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

from trunkhub import Dataset, open_data
from trunkhub_export import ExportError, export
from trunkhub_export.running.cache import extract
from trunkhub_serve import Predictor, load_predictor
from trunkhub_train import fit

BACKBONES = ("timm/mobilenetv3_large_100.ra_in1k", "facebook/dinov2-small", "facebook/dinov2-base")


def export_int8(run: Path, data: Dataset) -> tuple[Path, str]:
    """Return the file and its name in the table. A refused one is forced, and marked."""
    accepted = run.with_name(f"{run.name}-int8.onnx")
    forced = run.with_name(f"{run.name}-int8-forced.onnx")
    if not accepted.exists() and not forced.exists():
        try:
            export(run, accepted, int8=True, data=data)
        except ExportError as error:
            print(f"<!-- {error} -->")
            export(run, forced, int8=True, data=data, min_cosine=0, min_agreement=0)
    return (accepted, "int8") if accepted.exists() else (forced, "int8, refused unless forced")


def top1(predictor: Predictor, data: Dataset) -> float:
    test = data.split("test")
    embeddings = extract(predictor.extractor, test).values
    found = predictor.from_embeddings(embeddings, list(test.paths()))
    truth = [test.classes[label] for label in test.labels]
    return 100 * float(np.mean([each.label for each in found] == np.array(truth)))


def milliseconds(predictor: Predictor, photo: bytes, rounds: int = 30) -> float:
    """From a file's bytes to its class, once the model is loaded."""
    seconds = []
    for _ in range(rounds + 3):
        began = time.perf_counter()
        predictor(photo)
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time", type=float, default=0, help="fit's minutes for each backbone")
    parser.add_argument("--init", nargs="+", default=BACKBONES)
    options = parser.parse_args()

    data = open_data(options.data)
    print("| Backbone | Input, px | Precision | Top-1 | MB | ms a photo |")
    print("|---|---:|---|---:|---:|---:|")
    for backbone in options.init:
        run = options.out / Path(backbone).name
        result = fit(data, run, init=backbone, time=options.time)
        for file, precision in [(result.onnx, "float32"), export_int8(run, data)]:
            predictor = load_predictor(file, device="cpu")
            cells = [
                f"`{backbone}`",
                str(predictor.extractor.preprocessing.input_size[1]),
                precision,
                f"{top1(predictor, data):.1f}",
                f"{file.stat().st_size / 1e6:.0f}",
                f"{milliseconds(predictor, data.split('test').read(0)):.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
