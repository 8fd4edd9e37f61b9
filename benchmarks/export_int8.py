"""Measure what int8 keeps on images that its export never saw.

    python benchmarks/export_int8.py FOLDER_OF_JPEGS draws --models resnet18.a1_in1k
    python benchmarks/export_int8.py LABELLED_DATA scores --models RUN

`draws` withholds 13 photos and exports on the rest: the first 13, then five random draws. Its
target is a mean cosine of 0.99 in each. `scores` evaluates a model with classes on the test split,
calibrated on the training split. Its target is to lose at most half a point of top-1 and of mAP.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from export_common import exported, parser, verdict

from trunkhub import InputError
from trunkhub_eval import classify, retrieval
from trunkhub_export import accelerate, export, load_extractor
from trunkhub_export.running.similarity import cosines, nearest

WITHHELD = 13


def draws(model: str, data: str, work: Path) -> None:
    files = sorted(p for p in Path(data).rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    eager = load_extractor(model, device="cpu")
    expected, random = eager(files), np.random.default_rng(0)
    others = (random.choice(len(files), WITHHELD, replace=False) for _ in range(5))
    for number, rows in enumerate([np.arange(WITHHELD), *others]):
        rest = np.setdiff1d(np.arange(len(files)), rows)
        if not (file := work / f"{Path(model).name}-draw{number}.onnx").exists():
            with tempfile.TemporaryDirectory() as folder:
                for row in rest:
                    Path(folder, files[row].name).symlink_to(files[row].resolve())
                export(model, file, int8=True, data=folder)
        found = load_extractor(file, device="cpu")(files)
        each = cosines(expected[rows], found[rows])
        classes = (eager.head(side[rows]).argmax(axis=1) for side in (expected, found))
        neighbours = (nearest(side[rest], side[rows], 1)[1] for side in (expected, found))
        print(
            f"draw {number}: cosine {each.mean():.4f}, worst {each.min():.4f}; of {WITHHELD}, "
            f"{np.equal(*classes).sum()} keep their class and {np.equal(*neighbours).sum()} their "
            f"nearest neighbour: {verdict(each.mean() >= 0.99)}",
            flush=True,
        )


def scores(model: str, data: str, work: Path) -> None:
    ways = {
        kind: load_extractor(exported(model, work, kind, data), device="cpu")
        for kind in ("float32", "int8")
    }
    with suppress(InputError):
        ways["int8, OpenVINO"] = accelerate(ways["int8"], precision="bf16", runtime="openvino")
    found = {}
    for way, extractor in ways.items():
        options = {"split": "test", "out": work / "result.json"}
        top1 = classify(extractor, data, **options).metrics["top1"]
        found[way] = np.array([top1, retrieval(extractor, data, **options).metrics["map"]])
        met = verdict((found["float32"] - found[way]).max() <= 0.5)
        print(f"{way:<16}top-1 {top1:.2f}, mAP {found[way][1]:.2f}: {met}", flush=True)


if __name__ == "__main__":
    options = parser(__doc__, "photographs for draws; a training and a test split for scores")
    options.add_argument("what", choices=["draws", "scores"])
    arguments = options.parse_args()
    for name in arguments.models:
        {"draws": draws, "scores": scores}[arguments.what](name, arguments.data, arguments.work)
