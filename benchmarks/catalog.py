"""Measure the catalog's Hub models for their cards and the leaderboard. Then run `make cards`.

    python benchmarks/catalog.py DATA... [--model NAME]... [--per-class N]
    python benchmarks/catalog.py --speed

The first form runs the linear probe, k-NN and retrieval on each DATA. The second times the models
on an otherwise idle machine. Both update hub/trunkhub/catalog/results.json.
"""

import argparse
import json
import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

import trunkhub_eval
from trunkhub import Dataset, open_data
from trunkhub.cache import cache_dir
from trunkhub.catalog.entries import Score
from trunkhub.catalog.folders import score_of
from trunkhub.catalog.sources import RESULTS, built_in_entries
from trunkhub.data.splits import places_within
from trunkhub.files import make_folder, write_text
from trunkhub.hardware import keep_freed_memory
from trunkhub_export import accelerate, load_extractor


def store(name: str, score: Score) -> None:
    with FileLock(make_folder(cache_dir()) / "catalog-results.lock"):
        record = json.loads(RESULTS.read_bytes())
        scores = {(s["protocol"], s["data"]): s for s in record["models"].get(name, [])}
        scores[score.protocol, score.data] = score.model_dump()
        record["models"][name] = sorted(
            scores.values(), key=lambda s: (s["protocol"] == "speed", s["data"])
        )
        write_text(RESULTS, json.dumps(record, indent=1) + "\n")
    print(name, score, flush=True)


def thinned(data: Dataset, per_class: int | None) -> Dataset:
    """Keep the first images of each class in each split, and say so in the name."""
    if per_class is None:
        return data
    splits = {
        name: images.subset(places_within(images.labels, np.arange(len(images))) < per_class)
        for name, images in data.splits.items()
    }
    return replace(data, name=f"{data.name}, {per_class} a class", splits=splits)


def measure(name: str, sources: list[Dataset]) -> None:
    images = [data.images for data in sources]
    extractor = accelerate(load_extractor(name, device="cpu"), precision="auto", images=images)
    for data in sources:
        for protocol in (trunkhub_eval.linear, trunkhub_eval.knn, trunkhub_eval.retrieval):
            score = score_of(protocol(extractor, data))
            kept = {
                k: round(v or 0, 2)
                for k, v in score.metrics.items()
                if k in ("top1", "map", "recall_at_1")
            }
            store(name, score.model_copy(update={"metrics": kept}))


def time_model(name: str) -> None:
    extractor = load_extractor(name, device="cpu")
    batch = np.random.default_rng(0).random((8, *extractor.preprocessing.input_size), np.float32)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        extractor.run(batch)
        seconds.append((time.perf_counter() - start) / len(batch))
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[0].strip("\t: ")
    machine = f"{torch.get_num_threads()} cores of an {cpu}, batches of {len(batch)}"
    metrics = {"ms_per_image": round(1000 * statistics.median(seconds[1:]), 1)}
    store(name, Score(protocol="speed", data=machine, metrics=metrics, runtime="eager"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--model", action="append")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--per-class", type=int, help="the most images of a class in a split")
    options = parser.parse_args()
    sources = [thinned(open_data(data), options.per_class) for data in options.data]
    keep_freed_memory()
    for name in options.model or [entry.name for entry in built_in_entries() if entry.repo]:
        time_model(name) if options.speed else measure(name, sources)


if __name__ == "__main__":
    main()
