"""Draw the bundled `sample` data set from Fashion-MNIST: python draw.py FOLDER

Training rows come from the official training split and test rows from the official test split,
the same number of each class. The pixels are unchanged.
"""

import argparse
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trunkhub import ImageSet, open_data

PER_CLASS = {"train": 600, "test": 100}


def encode(images: ImageSet, row: int) -> bytes:
    stream = io.BytesIO()
    images.image(row).convert("L").save(stream, "PNG", optimize=True)
    return stream.getvalue()


def draw(images: ImageSet, split: str) -> pa.Table:
    order = np.random.default_rng(0).permutation(len(images))
    chosen = [order[images.labels[order] == k][: PER_CLASS[split]] for k in range(10)]
    rows = np.sort(np.concatenate(chosen))
    files = [{"bytes": encode(images, row), "path": f"{split}/{row:05d}.png"} for row in rows]
    label = {"_type": "ClassLabel", "names": images.classes}
    features = {"image": {"_type": "Image"}, "label": label}
    return pa.table(
        {"image": files, "label": images.labels[rows]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the bundled sample from Fashion-MNIST.")
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    whole = open_data("fashion-mnist")
    for split in PER_CLASS:
        table = draw(whole.split(split), split)
        pq.write_table(table, out / f"{split}.parquet", compression="zstd")


if __name__ == "__main__":
    main()
