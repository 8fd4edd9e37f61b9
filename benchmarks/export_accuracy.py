"""The cosine of each kind of export with plain timm, from the same image files.

The test split is scored, and int8 is calibrated on the training split.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import timm
import torch
from onnxruntime.quantization import QuantType, quantize_static

from benchmarks.common.inputs import exported
from benchmarks.common.report import Report
from trunkhub import Dataset, ImageSet, open_data
from trunkhub.models.resolver import resolve_model
from trunkhub_export import load_extractor
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.int8.activations import CalibrationBatches
from trunkhub_export.writing.samples import choose_samples

PEER = "ONNX Runtime's min-max quantiser, with 7-bit weights, which suit it best."
TARGET = "A mean cosine of 0.9999 in float32, 0.999 with --preprocess and 0.98 in int8."

MODELS = ["resnet18.a1_in1k", "resnet50.a1_in1k"]
_LEAST_COSINES = {"float32": 0.9999, "preprocess": 0.999, "int8": 0.98}


@torch.inference_mode()
def timm_features(model_name: str, images: ImageSet) -> np.ndarray:
    timm_name = resolve_model(model_name).timm_name
    model = timm.create_model(timm_name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    outputs = []
    for rows in torch.arange(len(images)).split(8):
        outputs.append(model(torch.stack([transform(images.image(row)) for row in rows.tolist()])))
    return torch.cat(outputs).numpy()


def min_max_file(float_file: Path, data: Dataset) -> Path:
    """Quantise each channel by its extremes, on the images that `--int8` calibrates on."""
    out = float_file.with_stem(f"{float_file.stem}-min-max")
    images = choose_samples(data, 128).calibration
    batches = CalibrationBatches(images, load_extractor(float_file).preprocessing)
    feeds = ({"images": batch} for batch in batches)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(float_file, out, reader, **options)
    return out


def measure(report: Report, data: str, models: list[str] = MODELS) -> None:
    source = open_data(data)
    test = source.labelled("test")
    for model in models:
        expected = timm_features(model, test)
        files = {kind: exported(model, kind, data, report.scratch) for kind in _LEAST_COSINES}
        files["min-max int8"] = min_max_file(files["float32"], source)

        row = {"Model": Path(model).name}
        for kind, file in files.items():
            batches = load_extractor(file, device="cpu").stream(test)
            cosine = cosines(expected, np.concatenate([rows for _, rows in batches])).mean()
            row[kind] = f"{cosine:.4f}"
            if kind in _LEAST_COSINES:
                report.check(f"{model}: {kind}", cosine >= _LEAST_COSINES[kind])
        report.add(row)
