"""The time of `fit --time 0` from an empty cache, and the part of it that grouping takes."""

import os

import numpy as np

from benchmarks.common.fitting import frozen_pass
from benchmarks.common.inputs import weights_folder, write_class_folders
from benchmarks.common.report import Report
from benchmarks.common.timer import run_python, run_trunkhub, timed
from trunkhub import open_data
from trunkhub.data.grouping.groups import with_groups
from trunkhub_train.fitting.splitting import patch_links
from trunkhub_train.options import DEFAULT_INIT

PEER = "A script that gives timm's features to scikit-learn, and validates and exports nothing."
TARGET = "No slower than the script. Grouping adds at most a tenth."

_PLAIN_SCRIPT = """
import sys, timm, torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder

model = timm.create_model("local-dir:" + sys.argv[1], pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

@torch.inference_mode()
def features(split):
    images = ImageFolder(f"{sys.argv[2]}/{split}", transform)
    loader = torch.utils.data.DataLoader(images, 16)
    return torch.cat([model(batch) for batch, _ in loader]).numpy(), images.targets

print(LogisticRegression(max_iter=1000).fit(*features("train")).score(*features("test")))
"""


def measure(report: Report, data: str, init: str = DEFAULT_INIT) -> None:
    source = open_data(data)
    photos = report.scratch / "photos"
    for split in ("train", "test"):
        write_class_folders(source.split(split), photos / split)
    weights = weights_folder(init)
    os.environ["TRUNKHUB_CACHE"] = str(report.scratch / "cache")

    script = run_python(_PLAIN_SCRIPT, weights, photos)
    run = report.scratch / "run"
    fit = run_trunkhub("fit", photos, "--out", run, "--time", 0, "--init", weights)

    layout = frozen_pass(str(weights), open_data(photos).images).layout
    os.environ["TRUNKHUB_CACHE"] = str(report.scratch / "another-cache")  # without the groups
    images = open_data(photos).images
    labels = images.labels.astype(np.int64)
    _, grouping_seconds = timed(lambda: with_groups(images, patch_links(layout, labels)))

    work = f"{len(images):,} images of {source.name}"
    for name, usage in ((f"timm and scikit-learn, {work}", script), ("`fit --time 0`", fit)):
        report.add({"": name, "Seconds": usage.seconds, "Peak MB": usage.megabytes})
    report.add({"": "Of that, grouping", "Seconds": grouping_seconds})
    report.check("time", fit.seconds <= script.seconds)
    report.check("grouping", grouping_seconds <= 0.1 * (fit.seconds - grouping_seconds))
