"""Draw the bundled `sample` data set from Fashion-MNIST.

    apt-get install dataset-fashion-mnist
    python draw.py /usr/share/datasets/fashion-mnist .

Training rows come from the official training split and test rows from the official test split,
the same number of each class. The pixels are unchanged.
"""

import argparse
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CLASSES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]
SPLITS = {"train": ("train", 600), "test": ("t10k", 100)}  # file prefix, images a class


def read_idx(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def encode(pixels: np.ndarray) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", optimize=True)
    return stream.getvalue()


def draw(source: Path, split: str) -> pa.Table:
    prefix, per_class = SPLITS[split]
    images = read_idx(source / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(source / f"{prefix}-labels-idx1-ubyte.gz", 8)
    order = np.random.default_rng(0).permutation(len(labels))
    rows = np.sort(np.concatenate([order[labels[order] == k][:per_class] for k in range(10)]))
    files = [{"bytes": encode(images[row]), "path": f"{split}/{row:05d}.png"} for row in rows]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASSES}}
    return pa.table(
        {"image": files, "label": labels[rows].astype(np.int64)},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the bundled sample from Fashion-MNIST.")
    parser.add_argument("source", type=Path, help="folder of the four idx-ubyte.gz files")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    for split in SPLITS:
        table = draw(arguments.source, split)
        pq.write_table(table, arguments.out / f"{split}.parquet", compression="zstd")


if __name__ == "__main__":
    main()
