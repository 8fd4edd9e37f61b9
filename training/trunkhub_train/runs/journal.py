"""Where a run's measurements go: `metrics.jsonl`, the curves picture and any trackers."""

import json
import math
import time
from pathlib import Path
from typing import Any

from trunkhub.formats.metrics import FORMAT, read_metrics
from trunkhub.formats.model_folder import CURVES, METRICS
from trunkhub_train.runs.curves import draw_curves
from trunkhub_train.runs.trackers import Tracker

_SECONDS_BETWEEN_PICTURES = 120


class Journal:
    def __init__(self, folder: Path, step: int, trackers: list[Tracker]) -> None:
        """Start a new record, or carry on from `step`."""
        self._path, self._trackers, self._drawn = folder / METRICS, trackers, time.monotonic()
        if step == 0 or not self._path.is_file():
            self._path.write_text(json.dumps({"format": FORMAT}) + "\n", encoding="utf-8")
        if step:
            cut_short = not self._path.read_bytes().endswith(b"\n")
            self._append({"resumed_from": step}, "\n" if cut_short else "")

    def write(self, step: int, epoch: float, values: dict[str, float]) -> None:
        finite = {key: float(f"{v:.6g}") for key, v in values.items() if math.isfinite(v)}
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
