"""Measure what exports lose against plain timm, from image files: cosine, and a linear probe.

    python benchmarks/export_accuracy.py LABELLED_DATA

Targets: cosine above 0.9999 in float32 and 0.999 with --preprocess; for int8, a mean cosine of
0.98 and at most 1 point of accuracy. Everything is scored on the test split, and int8 is
calibrated on the training split. The peer for int8 is ONNX Runtime's quantiser at its defaults.
"""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import timm
import torch
from export_common import exported, parser, verdict
from onnxruntime.quantization import QuantType, quantize_static
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

import trunkhub
from trunkhub_export import load_extractor
from trunkhub_export.exporting.samples import choose_samples
from trunkhub_export.int8.activations import Batches
from trunkhub_export.similarity import cosines


@torch.inference_mode()
def timm_features(name: str, images: trunkhub.ImageSet) -> np.ndarray:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batches = torch.arange(len(images)).split(8)
    inputs = (torch.stack([transform(images.image(int(i))) for i in batch]) for batch in batches)
    return torch.cat([model(batch) for batch in inputs]).numpy()


def features(file: Path, images: trunkhub.ImageSet) -> np.ndarray:
    return np.concatenate([rows for _, rows in load_extractor(file, device="cpu").stream(images)])


def min_max(file: Path, dataset: trunkhub.Dataset) -> Path:
    """Quantise per channel with min-max ranges, on the images that `--int8` calibrates on."""
    out = file.with_name(file.name.replace("float32", "minmax"))
    if not out.exists():
        batches = Batches(
            choose_samples(dataset, 128).calibration, load_extractor(file).preprocessing
        )
        feeds: Iterator[dict[str, np.ndarray]] = ({"images": batch} for batch in batches)
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        quantize_static(file, out, reader, per_channel=True, activation_type=QuantType.QUInt8)
    return out


def compare(name: str, data: str, work: Path) -> None:
    dataset = trunkhub.open_data(data)
    train, test = dataset.labelled("train"), dataset.labelled("test")
    files = {kind: exported(name, work, kind, data) for kind in ("float32", "preprocess", "int8")}
    files["min-max int8"] = min_max(files["float32"], dataset)
    expected = timm_features(name, test)
    found = {kind: features(file, test) for kind, file in files.items()}
    print(name)
    for kind, rows in found.items():
        each = cosines(expected, rows)
        met = (
            each.mean() >= 0.98
            if "int8" in kind
            else each.min() > (0.9999 if kind == "float32" else 0.999)
        )
        print(
            f"  {kind:<13} cosine: mean {each.mean():.7f}, worst {each.min():.7f}: {verdict(met)}"
        )
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [10, 100, 1000]}, cv=2)
    probe = search.fit(normalize(timm_features(name, train)), train.labels).best_estimator_
    base = 100 * probe.score(normalize(expected), test.labels)
    reused = 100 * probe.score(normalize(found["int8"]), test.labels)
    probe.fit(normalize(features(files["int8"], train)), train.labels)
    refitted = 100 * probe.score(normalize(found["int8"]), test.labels)
    print(
        f"  linear probe on {len(test)} images: timm {base:.2f}, int8 {refitted:.2f}: "
        f"{verdict(refitted >= base - 1)}; timm's probe on int8 features {reused:.2f}"
    )


if __name__ == "__main__":
    arguments = parser(__doc__, "labelled images with a training and a test split").parse_args()
    for model in arguments.models:
        compare(model, arguments.data, arguments.work)
