"""Whether the top-1 that `fit --time 0` reports is the top-1 that other objects get.

    python benchmarks/fit_honesty.py DATA... --out DIR

Each DATA has a stated test split of other objects. `fit` sees only its training images, as class
folders with scrambled names, and draws its own test split. The target is a reported top-1 within 8
points of the one on the stated split, or else an interval that covers it.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from trunkhub import ImageSet, open_data
from trunkhub_export import load_extractor
from trunkhub_export.arrays import blocks
from trunkhub_train import FitResult, fit
from trunkhub_train.fitting import closing
from trunkhub_train.fitting.activations import run_frozen
from trunkhub_train.fitting.backbone import load_backbone
from trunkhub_train.options import DEFAULT_INIT

RULES = {"by object": "", "by file": "::group=none"}
MOST_POINTS_APART = 8


def write_scrambled(images: ImageSet, folder: Path) -> None:
    for row, label in enumerate(images.labels):
        contents = images.read(row)
        name = hashlib.sha256(contents).hexdigest()[:16] + Path(images.path(row)).suffix
        (folder / images.classes[label]).mkdir(parents=True, exist_ok=True)
        (folder / images.classes[label] / name).write_bytes(contents)


@torch.no_grad()
def top1_on(result: FitResult, images: ImageSet) -> float:
    """Run the saved pooling and classifier on the frozen backbone's tokens, which are cached."""
    backbone = load_backbone(DEFAULT_INIT, images, size=None, crop_mode="squash", device="cpu")
    tokens = run_frozen(backbone, images, keep_trunk=False).activations.tokens
    model: Any = load_extractor(result, device="cpu")
    rows = np.arange(len(images))
    embeddings = [
        model.module.forward_head(tokens.take(rows[part], backbone.device)).numpy()
        for part in blocks(len(rows), 32)
    ]
    answers = model.head(np.concatenate(embeddings)).argmax(axis=1)
    return 100 * float(np.mean(answers == images.labels_in(model.head.classes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rules", nargs="+", default=list(RULES), choices=list(RULES))
    arguments = parser.parse_args()

    misses = 0
    for source in map(open_data, arguments.data):
        photos = arguments.out / source.name / "photos"
        if not photos.exists():
            write_scrambled(source.split("train"), photos)
        for rule in arguments.rules:
            for seed in arguments.seeds:
                run = photos.with_name(f"{rule.replace(' ', '-')}-{seed}")
                with mock.patch.object(closing, "export"):  # which changes no score
                    result = fit(f"{photos}::split_seed={seed}{RULES[rule]}", run, time=0)
                reported = result.test["model"]
                truth = top1_on(result, source.split("test"))
                is_near = abs(reported["top1"] - truth) <= MOST_POINTS_APART
                is_covered = reported["top1_low"] <= truth <= reported["top1_high"]
                misses += rule == "by object" and not (is_near or is_covered)
                row = {"data": source.name, "rule": rule, "seed": seed, "truth": truth}
                row |= {key: reported[key] for key in ("top1", "top1_low", "top1_high")}
                row["cross_validated"] = (result.cross_validated or {}).get("top1")
                print(json.dumps(row), flush=True)
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
