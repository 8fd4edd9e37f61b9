"""The time, memory and disk of `fit --time 0` on 20,000 images, and on a quarter of them.

The images are tinted noise. The backbone has DINOv2-S's tokens, which decide the memory and the
disk, but only two random blocks, so that the rest of `fit` counts for more of the time.
"""

import io
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import timm
import torch
from PIL import Image

from benchmarks.common.report import Report
from benchmarks.common.timer import run_trunkhub
from trunkhub.models.config import timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.saving import save_model

PEER = "A quarter of the images."
TARGET = "At most 6 GB of memory. The time grows no faster than the images."

_ARCHITECTURE = "vit_small_patch14_dinov2"
_CLASSES = 10


def write_shallow_backbone(folder: Path, size: int) -> Path:
    torch.manual_seed(0)
    model_args = {"img_size": size, "depth": 2, "mlp_ratio": 1.0, "init_values": 0.1}
    model = timm.create_model(_ARCHITECTURE, num_classes=0, **model_args)
    torch.nn.init.normal_(model.cls_token)  # as distinct from the patches as a trained one is
    preprocessing = preprocessing_of(model).model_copy(update={"input_size": (3, size, size)})
    config = timm_config(
        model,
        architecture=_ARCHITECTURE,
        model_args=model_args,
        preprocessing=preprocessing,
        label_names=None,
    )
    return save_model(model, folder, config, name=f"{_ARCHITECTURE}.shallow")


def write_tinted_noise(count: int, file: Path) -> Path:
    rng = np.random.default_rng(0)
    tints = rng.integers(0, 56, (_CLASSES, 3))
    labels = np.arange(count) % _CLASSES
    cells = []
    for row, label in enumerate(labels):
        pixels = rng.integers(0, 200, (16, 16, 3)) + tints[label]
        encoded = io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(encoded, "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": f"{row}.png"})
    pq.write_table(pa.table({"image": cells, "label": labels.astype(str)}), file)
    return file


def fit_to(count: int, backbone: Path, scratch: Path) -> dict[str, float]:
    cache = scratch / f"cache-{count}"
    os.environ["TRUNKHUB_CACHE"] = str(cache)
    data = write_tinted_noise(count, scratch / f"{count}.parquet")
    run = scratch / f"run-{count}"
    usage = run_trunkhub("fit", data, "--out", run, "--time", 0, "--init", backbone)
    return {
        "Images": count,
        "Seconds": usage.seconds,
        "Peak MB": usage.megabytes,
        "Cache, MB": sum(file.stat().st_size for file in cache.rglob("*")) / 1e6,
    }


def measure(report: Report, images: int = 20_000, image_size: int = 224) -> None:
    backbone = write_shallow_backbone(report.scratch / "backbone", image_size)
    few = fit_to(images // 4, backbone, report.scratch)
    report.add(few)
    many = fit_to(images, backbone, report.scratch)
    report.add(many)
    report.check("memory", many["Peak MB"] <= 6000)
    report.check("time", many["Seconds"] <= 4 * few["Seconds"])
