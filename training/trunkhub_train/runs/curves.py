"""The picture of a run's metrics."""

import math
from pathlib import Path
from typing import Any

from trunkhub.files import staged

_PANELS = {
    "Loss terms": ("loss",),
    "Accuracy (%)": ("train/top1", "val/top1", "train/knn", "val/knn"),
    "PC-ID": ("train/pc_id", "val/pc_id"),
    "NC1": ("train/nc1", "val/nc1"),
    "Learning rate": ("lr",),
    "Images a second": ("images_per_second",),
    "Share of time waiting for data": ("data_wait",),
}
_MOST_POINTS = 1000


def draw_curves(rows: list[dict[str, Any]], out: Path) -> None:
    from matplotlib.figure import Figure

    keys = dict.fromkeys(key for row in rows for key in row)
    figure = Figure(figsize=(12, 5.5))
    figure.subplots_adjust(0.06, 0.09, 0.99, 0.94, wspace=0.3, hspace=0.42)
    for place, (title, prefixes) in enumerate(_PANELS.items()):
        axes = figure.add_subplot(2, 4, (1, 5) if place == 0 else place + 1 + (place > 3))
        drawn = [key for key in keys if key.startswith(prefixes)]
        for key in drawn:
            points = [(row["epoch"], row[key]) for row in rows if row.get(key) is not None]
            points = points[:: math.ceil(len(points) / _MOST_POINTS) or 1]
            marker = "." if len(points) < 30 else None
            label = key.removeprefix("loss/").replace("$", r"\$")
            axes.plot([x for x, _ in points], [y for _, y in points], marker=marker, label=label)
        if (
            title in ("Loss terms", "NC1")
            and axes.dataLim.y0 > 0
            and axes.dataLim.y1 > 10 * axes.dataLim.y0
        ):
            axes.set_yscale("log")
        if len(drawn) > 1:
            axes.legend(fontsize=8, frameon=False)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("epoch", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    with staged(out) as draft:
        figure.savefig(draft, dpi=90, metadata={"Software": None})
