"""Opening and reading sources of ImageNet's row count, on Linux.

The images are tiny, and take about 4 GB and 1.4 million hard links. Times are CPU seconds, with the
files in the page cache. The worker is spawned, so it has its own copy of the index, and reads
every row once in shuffled order without decoding.
"""

import io
import multiprocessing
import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.common.report import Report
from benchmarks.common.timer import cpu_clock, megabytes, timed
from trunkhub.data import ImageSet, open_data
from trunkhub.data.sources import parquet

PEER = "Class folders, for the shards."
TARGET = "A worker's memory grows by under 10 MB as it reads. Shards read no slower than folders."

T = TypeVar("T")
_CLASSES = 1000
_ROWS_IN_A_SHARD = 1250


def name_of(row: int) -> str:
    """As long as one of ImageNet's."""
    return f"n{row % _CLASSES:08d}_{row}"


def shards(count: int) -> Iterator[tuple[str, range]]:
    for number, first in enumerate(range(0, count, _ROWS_IN_A_SHARD)):
        yield f"train-{number:05d}", range(first, min(first + _ROWS_IN_A_SHARD, count))


def write_folders(root: Path, count: int, image: bytes) -> None:
    def path_of_row(row: int) -> Path:
        return root / f"n{row % _CLASSES:08d}" / f"{name_of(row)}.JPEG"

    for row in range(min(count, _CLASSES)):
        path_of_row(row).parent.mkdir()
        path_of_row(row).write_bytes(image)
    for row in range(_CLASSES, count):
        os.link(path_of_row(row % _CLASSES), path_of_row(row))


def write_tars(root: Path, count: int, image: bytes) -> None:
    for stem, rows in shards(count):
        with tarfile.open(root / f"{stem}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for row in rows:
                for suffix, contents in ((".cls", b"%d" % (row % _CLASSES)), (".jpg", image)):
                    member = tarfile.TarInfo(name_of(row) + suffix)
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))


def write_parquet(root: Path, count: int, image: bytes) -> None:
    for stem, rows in shards(count):
        images = [{"bytes": image, "path": f"{name_of(row)}.JPEG"} for row in rows]
        table = pa.table({"image": images, "label": [row % _CLASSES for row in rows]})
        pq.write_table(table, root / f"{stem}.parquet", row_group_size=100, compression="zstd")


def in_new_process(job: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def read_rows(images: ImageSet, rows: np.ndarray) -> None:
    for row in rows:
        images.read(row)
        images.path(row)


def read_an_epoch(images: ImageSet) -> dict[str, float]:
    order = np.random.default_rng(0).permutation(len(images))
    first_tenth, rest = np.split(order, [len(order) // 10])
    _, first_seconds = timed(partial(read_rows, images, first_tenth), cpu_clock)
    early_memory = megabytes()
    _, later_seconds = timed(partial(read_rows, images, rest), cpu_clock)
    return {
        "Epoch, s": first_seconds + later_seconds,
        "Worker's growth, MB": megabytes() - early_memory,
    }


def open_and_read(root: Path) -> dict[str, float]:
    parquet.IN_MEMORY_BYTES = 0  # these images are tiny, but stand for ones that would not fit
    idle_memory = megabytes()
    first_seconds = timed(partial(open_data, root), cpu_clock)[1]
    data, later_seconds = timed(partial(open_data, root), cpu_clock)
    opening = {
        "First opening, s": first_seconds,
        "Later opening, s": later_seconds,
        "Opening's peak, MB": megabytes("VmHWM") - idle_memory,
    }
    return opening | in_new_process(read_an_epoch, data.images)


def measure(report: Report, rows: int = 1_281_167) -> None:
    shutil.rmtree(report.scratch / "cache", ignore_errors=True)
    os.environ["TRUNKHUB_CACHE"] = str(report.scratch / "cache")
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")

    epoch_seconds = {}
    for kind, write in (("folder", write_folders), ("tar", write_tars), ("parquet", write_parquet)):
        root = report.scratch / f"{kind}-{rows}"
        if not root.exists():
            root.mkdir()
            write(root, rows, image.getvalue())
        costs = in_new_process(open_and_read, root)
        report.add({"Source": kind, "Rows": rows, **costs})
        report.check(f"{kind}: memory", costs["Worker's growth, MB"] < 10)
        epoch_seconds[kind] = costs["Epoch, s"]
    for kind in ("tar", "parquet"):
        report.check(f"{kind}: reading", epoch_seconds[kind] <= epoch_seconds["folder"])
