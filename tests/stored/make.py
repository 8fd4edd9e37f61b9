"""Write one of each thing that users store: python -m tests.stored.make FOLDER

A FOLDER whose name starts with `fit` gets only what `fit` and galleries store.

Run it once for each release that changes a format, into a new folder beside this file. The
folders of earlier releases are never changed.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import trunkhub
import trunkhub_eval
from tests.conftest import write_toy_transformer
from tests.training.toys import toy
from trunkhub.catalog.editing import register_entry
from trunkhub.catalog.folders import describe_folder
from trunkhub.data import pack_data
from trunkhub_export import embed, export
from trunkhub_serve import build_gallery, predict
from trunkhub_train import calibrate, fit, train


def make(out, scratch):
    images = trunkhub.open_data("sample::classes=0:2").split("test")
    for row in range(24):
        photo = scratch / "photos" / str(images.labels[row]) / f"{row}.png"
        photo.parent.mkdir(parents=True, exist_ok=True)
        photo.write_bytes(images.read(row))
    pack = pack_data(scratch / "photos", out / "pack")
    small = {"method.embedding_size": 8, "method.projector_width": 8, "checkpoint_every": 2}
    changes = toy(batch_size=8, cdl="self") | small
    model = train("supdcl-tiny", changes, data=pack, out=out / "run")
    max((out / "run" / "checkpoints").glob("*.pt")).unlink()  # leaves one to resume from
    for suffix in ("onnx", "pt", "pt2"):
        export(model, model / "exports" / f"model.{suffix}", data=pack)
    for suffix in ("parquet", "npy"):
        embed(model, pack, out / f"embeddings.{suffix}")
    trunkhub_eval.classify(model, pack)
    trunkhub.write_card(model)
    make_catalog(out)
    make_fit(model, out)


def make_fit(init, out):
    """A run of `fit` with its export and sidecar, a gallery, and what each predicts."""
    data = trunkhub.open_data("sample::classes=0:3")
    splits = {name: images.subset(np.arange(40)) for name, images in data.splits.items()}
    data = replace(data, splits=splits)
    result = fit(data, out / "fit", init=init, time=0, favour="known")
    calibrate(result, normal=data.classes[0], miss_cost=5)
    result.report.unlink()
    export(result, result.onnx, scores=True, sidecar=True, overwrite=True, data=data)
    data = replace(data, images=splits["test"].subset(np.arange(12)))
    build_gallery(result.onnx, data, out / "gallery")
    for name in ("fit", "gallery"):
        predict(out / name, data, out=out / f"{name}.parquet")


def make_catalog(out):
    """Register the model as `push --catalog` does, but at its folder, which needs no Hub."""
    entry = describe_folder(shutil.copytree(out / "run/model", out / "resnet18.photos"))
    shutil.rmtree(out / "resnet18.photos")
    register_entry(out / "catalog.yaml", entry.model_copy(update={"weights": "run/model"}), "a/b")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1])
        if folder.name.startswith("fit"):
            make_fit(write_toy_transformer(Path(scratch, "start")), folder)
        else:
            make(folder, Path(scratch))
