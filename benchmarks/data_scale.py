"""Measure sources of ImageNet's row count, and shuffled reading of full-size JPEGs (Linux only).

    python benchmarks/data_scale.py rows SCRATCH
    python benchmarks/data_scale.py reading SCRATCH --photos IMAGENET_SAMPLE

Synthetic sources are built in SCRATCH on first use: about 4 GB and 1.4 million hard links for
`rows`, 2 GB for `reading`. Times are CPU seconds, with the files in the page cache.
"""

import argparse
import io
import itertools
import multiprocessing
import os
import shutil
import statistics
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trunkhub.data import ImageSet, open_data
from trunkhub.data.sources import parquet

CLASSES = 1000
SPAWN = multiprocessing.get_context("spawn")

Sample = tuple[str, int, bytes]
"""A name as long as ImageNet's, a label and an image file."""


def samples(count: int, image: Callable[[int], bytes]) -> Iterator[Sample]:
    return ((f"n{row % CLASSES:08d}_{row}", row % CLASSES, image(row)) for row in range(count))


def shards(rows: Iterator[Sample]) -> Iterator[tuple[str, list[Sample]]]:
    for number in itertools.count():
        if not (shard := list(itertools.islice(rows, 1250))):
            return
        yield f"train-{number:05d}", shard


def write_folder(root: Path, rows: Iterator[Sample]) -> None:
    latest: dict[int, tuple[bytes, str]] = {}
    for name, label, image in rows:
        path = f"{root}/n{label:08d}/{name}.JPEG"
        if label in latest and latest[label][0] == image:
            os.link(latest[label][1], path)
        else:
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_bytes(image)
            latest[label] = image, path


def write_tar(root: Path, rows: Iterator[Sample]) -> None:
    for stem, shard in shards(rows):
        with tarfile.open(root / f"{stem}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for name, label, image in shard:
                for suffix, contents in ((".cls", b"%d" % label), (".jpg", image)):
                    member = tarfile.TarInfo(name + suffix)
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))


def write_parquet(root: Path, rows: Iterator[Sample]) -> None:
    for stem, shard in shards(rows):
        images = [{"bytes": image, "path": f"{name}.JPEG"} for name, _, image in shard]
        table = pa.table({"image": images, "label": [label for _, label, _ in shard]})
        pq.write_table(table, root / f"{stem}.parquet", row_group_size=100, compression="zstd")


WRITERS = {"folder": write_folder, "tar": write_tar, "parquet": write_parquet}


def built(scratch: Path, kind: str, count: int, image: Callable[[int], bytes]) -> Path:
    if not (root := scratch / f"{kind}-{count}").exists():
        shutil.rmtree(tmp := scratch / "tmp", ignore_errors=True)
        tmp.mkdir(parents=True)
        WRITERS[kind](tmp, samples(count, image))
        tmp.rename(root)
    return root


def megabytes(field: str = "VmRSS") -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def worker(images: ImageSet | None, pipe: Connection) -> None:
    """Read a shuffled epoch, and report the resident memory after each tenth of it."""
    start = time.process_time()
    memory = []
    for part in np.array_split(np.random.default_rng(0).permutation(len(images or ())), 10):
        for index in part:
            images.read(index), images.path(index)
        memory.append(megabytes())
    pipe.send((time.process_time() - start, memory))


def in_worker(images: ImageSet | None) -> tuple[float, list[float]]:
    """A spawned worker is the worst case: unlike a forked one, it has its own copy of the index."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=worker, args=(images, theirs))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def measure(root: Path) -> str:
    parquet.IN_MEMORY_BYTES = 0  # these images are tiny, but stand for ones that would not fit
    before = megabytes()
    seconds = []
    for _ in range(2):
        images = None
        start = time.process_time()
        images = open_data(root).images
        seconds.append(time.process_time() - start)
    peak = megabytes("VmHWM") - before
    idle = in_worker(None)[1][-1]
    epoch, memory = in_worker(images)
    times = " | ".join(f"{value:.1f}" for value in (*seconds, epoch))
    return f"{times} | {peak:.0f} | {memory[0] - idle:.0f} | {memory[-1] - idle:.0f}"


def rows(scratch: Path, count: int, kinds: list[str]) -> None:
    Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), "PNG")
    tiny = stream.getvalue()
    print(
        "| Source | Rows | First opening, s | Later opening, s | Epoch, s | Opening's peak, MB "
        "| Worker after a tenth, MB | Worker at the end, MB |\n" + "|---" * 8 + "|"
    )
    for kind, size in itertools.product(kinds, (count // 10, count)):
        root = built(scratch, kind, size, lambda row: tiny)
        with ProcessPoolExecutor(1, SPAWN) as fresh:
            print(f"| {kind} | {size:,} | {fresh.submit(measure, root).result()} |", flush=True)


def reading(scratch: Path, photos: ImageSet, count: int) -> None:
    def distinct(row: int) -> bytes:  # or Parquet would store each photo once
        contents = photos.read(row % len(photos))
        return contents[:2] + b"\xff\xfe\x00\x06" + row.to_bytes(4) + contents[2:]

    roots = {kind: built(scratch, kind, count, distinct) for kind in WRITERS}
    for root in roots.values():
        open_data(root)  # indexes and packs
    with ProcessPoolExecutor(1, SPAWN) as fresh:
        fresh.submit(read_shuffled, roots, count).result()


def read_shuffled(roots: dict[str, Path], count: int) -> None:
    before = megabytes()
    sources = {kind: open_data(root).images for kind, root in roots.items()}
    rates: dict[tuple[str, str], list[float]] = {}
    for seed, (kind, images) in itertools.product(range(5), sources.items()):
        order = np.random.default_rng(seed).permutation(count)
        for step, chosen in ((images.read, order), (images.image, order[:300])):
            start = time.process_time()
            for index in chosen:
                step(index)
            rate = len(chosen) / (time.process_time() - start)
            rates.setdefault((kind, step.__name__), []).append(rate)
    median = {key: statistics.median(values) for key, values in rates.items()}
    print("| Source | Read, images/s | Of a folder's | Read and decoded | Of a folder's |")
    print("|---" * 5 + "|")
    for kind in sources:
        pairs = ((median[kind, step], median["folder", step]) for step in ("read", "image"))
        print(
            f"| {kind} | " + " | ".join(f"{own:,.0f} | {own / base:.2f}" for own, base in pairs),
            "|",
        )
    size = sum(file.stat().st_size for file in roots["tar"].iterdir()) / 1e6
    print(f"\nReading three sources of {size:.0f} MB each added {megabytes() - before:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("rows", "reading"))
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--photos", help="DATA with full-size JPEGs, for `reading`")
    parser.add_argument("--count", type=int, help="rows: 1,281,167 or 5,000 by default")
    parser.add_argument("--kinds", nargs="+", choices=WRITERS, default=WRITERS, help="for `rows`")
    arguments = parser.parse_args()
    scratch = arguments.scratch / arguments.part
    shutil.rmtree(scratch / "cache", ignore_errors=True)
    os.environ["TRUNKHUB_CACHE"] = str(scratch / "cache")
    if arguments.part == "rows":
        rows(scratch, arguments.count or 1_281_167, arguments.kinds)
    elif arguments.photos:
        reading(scratch, open_data(arguments.photos).images, arguments.count or 5000)
    else:
        parser.error("reading needs --photos")


if __name__ == "__main__":
    main()
