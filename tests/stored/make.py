"""Write one of each thing that users store: python -m tests.stored.make FOLDER

Run it once for each release that changes a format, into a new folder beside this file. The
folders of earlier releases are never changed.
"""

import sys
import tempfile
from pathlib import Path

import trunkhub
import trunkhub_eval
from tests.training.toys import toy
from trunkhub.data import pack_data
from trunkhub_export import embed, export
from trunkhub_train import train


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
    for suffix in ("onnx", "pt"):
        export(model, model / "exports" / f"model.{suffix}", data=pack)
    for suffix in ("parquet", "npy"):
        embed(model, pack, out / f"embeddings.{suffix}")
    trunkhub_eval.classify(model, pack)
    trunkhub.write_card(model)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(sys.argv[1]), Path(scratch))
