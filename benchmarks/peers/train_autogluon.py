"""Fit AutoGluon MultiModal for some seconds, in AutoGluon's own environment.

    python train_autogluon.py PHOTOS MODEL SECONDS ANSWERS.json

It takes the preset for small models, `medium_quality`, as the others are tuned for large
transformers on a GPU.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def table_of(folder: Path) -> pd.DataFrame:
    files = sorted(folder.glob("*/*"))
    return pd.DataFrame([{"image": str(file), "label": file.parent.name} for file in files])


def main(photos: Path, model: str, seconds: float, answers: Path) -> None:
    began = time.monotonic()
    settings = {
        "model.timm_image.checkpoint_name": model,
        "env.batch_size": 32,  # its 128 would leave a small set only a few steps an epoch
        "env.precision": 32,
        "env.num_workers": 0,
        "env.num_workers_inference": 0,
    }
    with tempfile.TemporaryDirectory() as scratch:
        predictor = MultiModalPredictor(
            label="label", presets="medium_quality", path=f"{scratch}/predictor"
        )
        predictor.fit(table_of(photos / "train"), time_limit=int(seconds), hyperparameters=settings)
        spent = time.monotonic() - began

        test = table_of(photos / "test")
        labels = predictor.predict(test[["image"]])
    by_name = {Path(file).name: label for file, label in zip(test["image"], labels, strict=True)}
    answers.write_text(json.dumps({"seconds": spent, "answers": by_name}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))
