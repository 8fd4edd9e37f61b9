"""Where a run's measurements go: `metrics.jsonl`, the curves picture and any trackers."""

import json
import math
import time
from pathlib import Path
from typing import Any

from trunkhub.core.files import atomic_write
from trunkhub.formats.metrics import FORMAT, read_metrics
from trunkhub.formats.model_folder import CURVES, METRICS
from trunkhub_train.runs.trackers import Tracker

_SECONDS_BETWEEN_PICTURES = 120


_PANELS = {
    "Loss terms": ("loss",),
    "Accuracy (%)": ("train/top1", "val/top1", "train/knn", "val/knn"),
    "PC-ID": ("train/pc_id", "val/pc_id"),
    "NC1": ("train/nc1", "val/nc1"),
    "Learning rate": ("lr",),
    "Images a second": ("images_per_second",),
    "Fraction of time waiting for data": ("data_wait",),
}
# The panels' places in a 2 x 4 grid, whose first column the losses fill.
_CELLS: list[Any] = [(1, 5), 2, 3, 4, 6, 7, 8]
_MOST_POINTS = 1000


class MetricsLogger:
    def __init__(self, folder: Path, step: int, trackers: list[Tracker]) -> None:
        """Start a new record, or carry on from `step`."""
        self._path = folder / METRICS
        self._trackers = trackers
        self._drawn = time.monotonic()
        if step == 0 or not self._path.is_file():
            self._path.write_text(json.dumps({"format": FORMAT}) + "\n", encoding="utf-8")
        if step:
            cut_short = not self._path.read_bytes().endswith(b"\n")
            self._append({"resumed_from": step}, "\n" if cut_short else "")

    def write(self, step: int, epoch: float, values: dict[str, float]) -> None:
        finite = {key: float(f"{v:.6g}") for key, v in values.items() if math.isfinite(v)}
        # JSON has no NaN, so a value that is not finite becomes null.
        self._append({"step": step, "epoch": round(epoch, 4), **dict.fromkeys(values), **finite})
        for tracker in self._trackers:
            tracker.write(step, finite)
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
            self.draw()

    def draw(self) -> None:
        draw_curves(read_metrics(self._path), self._path.with_name(CURVES))
        self._drawn = time.monotonic()

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.close()

    def _append(self, row: dict[str, Any], before: str = "") -> None:
        with self._path.open("a", encoding="utf-8") as stream:
            stream.write(before + json.dumps(row) + "\n")


def draw_curves(rows: list[dict[str, Any]], out: Path) -> None:
    from matplotlib.figure import Figure

    keys = dict.fromkeys(key for row in rows for key in row)
    figure = Figure(figsize=(12, 5.5))
    figure.subplots_adjust(0.06, 0.09, 0.99, 0.94, wspace=0.3, hspace=0.42)
    for place, (title, prefixes) in enumerate(_PANELS.items()):
        axes = figure.add_subplot(2, 4, _CELLS[place])
        drawn = [key for key in keys if key.startswith(prefixes)]
        for key in drawn:
            points = [(row["epoch"], row[key]) for row in rows if row.get(key) is not None]
            points = points[:: math.ceil(len(points) / _MOST_POINTS) or 1]
            marker = "." if len(points) < 30 else None
            label = key.removeprefix("loss/").replace("$", r"\$")
            axes.plot([x for x, _ in points], [y for _, y in points], marker=marker, label=label)
        spans_a_decade = 0 < 10 * axes.dataLim.y0 < axes.dataLim.y1
        if title in ("Loss terms", "NC1") and spans_a_decade:
            axes.set_yscale("log")
        if len(drawn) > 1:
            axes.legend(fontsize=8, frameon=False)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("epoch", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_write(out) as tmp:
        figure.savefig(tmp, dpi=90, metadata={"Software": None})
