"""Measure the catalog's Hub models for their cards and the leaderboard.

    python -m tools.measure_catalog DATA... [--model NAME]...
    python -m tools.measure_catalog --speed

The first form runs the linear probe, k-NN and retrieval on each DATA. The second times the models
on one core. Both update hub/trunkhub/catalog/results.json, the cards, the leaderboard and its plot.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

import trunkhub_eval
from benchmarks.common.timer import cpu_clock, race
from trunkhub import Dataset, open_data
from trunkhub.cards.collection import refresh_cards
from trunkhub.cards.leaderboard import PLOT, rank
from trunkhub.catalog.entries import Score
from trunkhub.catalog.folders import score_of
from trunkhub.catalog.sources import RESULTS, built_in_entries
from trunkhub.core.cache import cache_location
from trunkhub.core.files import make_folder, write_text
from trunkhub.core.hardware import keep_freed_memory
from trunkhub_export import load_extractor

MODEL_CARDS = Path(__file__).parents[1] / "model_cards"
METRICS = ("top1", "map", "recall_at_1")
BATCH_SIZE = 4  # larger ones fall out of a CPU's cache


def subject_of(score: Score) -> tuple[str, str]:
    """A model keeps one score for each subject: one speed, and one a protocol and data set."""
    return score.protocol, "" if score.protocol == "speed" else score.data


def store(name: str, score: Score) -> None:
    with FileLock(make_folder(cache_location("locks")) / "catalog-results.lock"):
        record = json.loads(RESULTS.read_bytes())
        earlier = [Score(**fields) for fields in record["models"].get(name, [])]
        scores = {subject_of(each): each for each in [*earlier, score]}
        ordered = sorted(scores.values(), key=lambda each: (each.protocol == "speed", each.data))
        record["models"][name] = [each.model_dump(exclude_defaults=True) for each in ordered]
        write_text(RESULTS, json.dumps(record, indent=1) + "\n")
    print(name, score, flush=True)


def measure(name: str, sources: list[Dataset]) -> None:
    """Measure as `trunkhub eval` does, which keeps the whole of a wide image."""
    for data in sources:
        for protocol in (trunkhub_eval.linear, trunkhub_eval.knn, trunkhub_eval.retrieval):
            result = protocol(name, data, precision="auto", batch_size=BATCH_SIZE)
            kept = [key for key in result.metrics if key in METRICS]
            metrics = {key: round(result.metrics[key] or 0, 2) for key in kept}
            intervals = {
                key: (round(low, 2), round(high, 2))
                for key, (low, high) in result.intervals.items()
                if key in kept
            }
            changes = {"metrics": metrics, "intervals": intervals}
            store(name, score_of(result).model_copy(update=changes))


def time_model(name: str) -> None:
    """Count this process's CPU time on one thread, which other programs barely change."""
    torch.set_num_threads(1)
    extractor = load_extractor(name, device="cpu")
    shape = (BATCH_SIZE, *extractor.preprocessing.input_size)
    batch = np.random.default_rng(0).random(shape, np.float32)
    seconds = race({name: partial(extractor.run, batch)}, 3, clock=cpu_clock)[name] / len(batch)
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[0].strip("\t: ")
    machine = f"one core of an {cpu}, batches of {len(batch)}"
    metrics = {"ms_per_image": round(1000 * seconds, 1)}
    store(name, Score(protocol="speed", data=machine, metrics=metrics, runtime="eager"))


def draw() -> None:
    built_in_entries.cache_clear()  # to read what was just stored
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    for row in rank(built_in_entries()).complete:
        if row.milliseconds is None:
            continue
        accuracy = row.means["linear"]
        axes.errorbar(
            row.milliseconds,
            accuracy.value,
            accuracy.radius,
            fmt="o",
            capsize=3,
            label=row.entry.repo,
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Milliseconds an image, on one CPU core")
    axes.set_ylabel("Mean linear-probe top-1 (%), with 95% interval")
    axes.grid(color="0.9")
    axes.legend(fontsize="small")
    figure.savefig(MODEL_CARDS / PLOT, dpi=100, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--model", action="append")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    sources = [open_data(data) for data in options.data]
    keep_freed_memory()
    for name in options.model or [entry.name for entry in built_in_entries() if entry.repo]:
        if options.speed:
            time_model(name)
        if sources:
            measure(name, sources)
    draw()
    refresh_cards(MODEL_CARDS)


if __name__ == "__main__":
    main()
