"""How the time and the memory of grouping grow, when one class holds 99% of the images.

The images are noise and their patch features random. Every hundredth is a repeat, to be found.
"""

import io
import math
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.common.report import Report
from benchmarks.common.timer import cpu_clock, timed
from trunkhub import ImageSet, open_data
from trunkhub.data.grouping.groups import with_groups
from trunkhub_train.fitting.splitting import patch_links

PEER = "A quarter of the images."
TARGET = "Neither grows faster than n log n."


def noise_images(count: int, file: Path) -> ImageSet:
    cells = []
    for row, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (count, 16, 16))):
        encoded = io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(encoded, "PNG", compress_level=0)
        cells.append({"bytes": encoded.getvalue(), "path": f"{row}.png"})
    labels = ["rare" if row % 100 == 99 else "common" for row in range(count)]
    pq.write_table(pa.table({"image": cells, "label": labels}), file)
    return open_data(f"{file}::test_size=0").images


def group(count: int, scratch: Path) -> dict[str, float]:
    os.environ["TRUNKHUB_CACHE"] = str(scratch / f"cache-{count}")
    images = noise_images(count, scratch / f"{count}.parquet")
    rng = np.random.default_rng(0)
    layout = rng.standard_normal((count, 16, 64), np.float32).astype(np.float16)
    layout[1::100] = layout[::100] + 0.1 * rng.standard_normal(layout[::100].shape)

    tracemalloc.start()
    grouped, seconds = timed(
        lambda: with_groups(images, patch_links(layout, images.labels)), cpu_clock
    )
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return {
        "Images": count,
        "CPU seconds": seconds,
        "Peak MB": peak_bytes / 1e6,
        "Repeats found, %": 100 * np.mean(grouped.groups[1::100] >= 0),
    }


def measure(report: Report, images: int = 100_000) -> None:
    few = group(images // 4, report.scratch)
    many = group(images, report.scratch)
    report.add(few)
    report.add(many)
    allowed = 4 * math.log(images) / math.log(images // 4)
    for cost in ("CPU seconds", "Peak MB"):
        report.check(cost, many[cost] <= allowed * few[cost])
