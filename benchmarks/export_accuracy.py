"""Measure what exports lose against plain timm, from image files: cosine, and a linear probe.

    python benchmarks/export_accuracy.py LABELLED_DATA

Targets: cosine above 0.9999 in float32 and 0.999 with --preprocess; for int8, a mean cosine of
0.98 and at most 1 point of accuracy. Everything is scored on the test split, and int8 is
calibrated on the training split. The peer for int8 is ONNX Runtime's min-max quantiser.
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
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.int8.activations import CalibrationBatches
from trunkhub_export.writing.samples import choose_samples


@torch.inference_mode()
def timm_features(name: str, images: trunkhub.ImageSet) -> np.ndarray:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batches = torch.arange(len(images)).split(8)
    inputs = (torch.stack([transform(images.image(int(i))) for i in batch]) for batch in batches)
    return torch.cat([model(batch) for batch in inputs]).numpy()


def features(file: Path, images: trunkhub.ImageSet) -> np.ndarray:
    return np.concatenate([rows for _, rows in load_extractor(file, device="cpu").stream(images)])


def min_max(file: Path, dataset: trunkhub.Dataset, bits: int) -> Path:
    """Quantise per channel with min-max ranges, on the images that `--int8` calibrates on."""
    out = file.with_name(file.name.replace("float32", f"minmax{bits}"))
    if not out.exists():
        batches = CalibrationBatches(
            choose_samples(dataset, 128).calibration, load_extractor(file).preprocessing
        )
        feeds: Iterator[dict[str, np.ndarray]] = ({"images": batch} for batch in batches)
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        options = {"per_channel": True, "reduce_range": bits == 7}
        quantize_static(file, out, reader, activation_type=QuantType.QUInt8, **options)
    return out


def probe(
    name: str,
    file: Path,
    train: trunkhub.ImageSet,
    test: trunkhub.ImageSet,
    expected: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fit a probe on timm's features, with C chosen on the training split, and again on int8's."""
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [10, 100, 1000]}, cv=2)
    model = search.fit(normalize(timm_features(name, train)), train.labels).best_estimator_
    base, reused = (100 * model.score(normalize(rows), test.labels) for rows in (expected, found))
    model.fit(normalize(features(file, train)), train.labels)
    refitted = 100 * model.score(normalize(found), test.labels)
    print(
        f"  linear probe on {len(test)} images: timm {base:.2f}, int8 {refitted:.2f}: "
        f"{verdict(refitted >= base - 1)}; timm's probe on int8 features {reused:.2f}"
    )


def compare(name: str, data: str, work: Path) -> None:
    dataset = trunkhub.open_data(data)
    train, test = dataset.labelled("train"), dataset.labelled("test")
    expected = timm_features(name, test)

    def report(label: str, rows: np.ndarray) -> np.ndarray:
        each = cosines(expected, rows)
        print(f"  {label:<24}cosine: mean {each.mean():.7f}, worst {each.min():.7f}")
        return each

    print(name)
    int8 = exported(name, work, "int8", data)
    found = features(int8, test)
    print(f"  mean of 0.98: {verdict(report('int8', found).mean() >= 0.98)}")
    probe(name, int8, train, test, expected, found)
    for kind, floor in (("float32", 0.9999), ("preprocess", 0.999)):
        worst = report(kind, features(exported(name, work, kind, data), test)).min()
        print(f"  worst above {floor}: {verdict(worst > floor)}")
    for bits in (7, 8):
        peer = min_max(exported(name, work, "float32", data), dataset, bits)
        report(f"min-max, {bits}-bit weights", features(peer, test))


if __name__ == "__main__":
    arguments = parser(__doc__, "labelled images with a training and a test split").parse_args()
    for model in arguments.models:
        compare(model, arguments.data, arguments.work)
