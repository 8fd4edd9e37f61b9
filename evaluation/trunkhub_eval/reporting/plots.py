"""The report's plots, as data URIs.

No name from a user is drawn: matplotlib would read `$` as mathematics and lacks most scripts.
Legends are part of the page instead.
"""

import io
from collections.abc import Iterable, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trunkhub.data.thumbnails import data_uri
from trunkhub_eval.reporting.comparison import Generalisation, Group
from trunkhub_eval.reporting.entries import COLOURS, ModelColumn
from trunkhub_export.arrays import Floats

_CURVES = {
    "loss": "training loss",
    "train/top1": "training top-1 (%)",
    "val/top1": "validation top-1 (%)",
    "val/knn": "validation k-NN (%)",
    "train/knn": "training k-NN (%)",
    "val/pc_id": "validation PC-ID",
    "train/pc_id": "training PC-ID",
    "val/nc1": "validation NC1",
    "train/nc1": "training NC1",
}
_CURVE_POINTS = 500
_GREY = "#59636e"


def plot_generalisation(comparison: Generalisation) -> str:
    axes = _axes("in-domain top-1 (%)", "out-of-domain top-1 (%)")
    for entry, in_domain, out_of_domain in comparison.points:
        axes.scatter(in_domain, out_of_domain, s=190, color=entry.colour, zorder=3)
        style = {"color": "white", "size": 9, "weight": "bold", "ha": "center", "va": "center"}
        axes.text(in_domain, out_of_domain, str(entry.number), style, zorder=3)
    # At least two points of range, or rounding noise would look like a difference.
    for limits, set_limits in ((axes.get_xlim(), axes.set_xlim), (axes.get_ylim(), axes.set_ylim)):
        centre = np.mean(limits)
        radius = max(1, 0.65 * np.ptp(limits))
        set_limits((float(centre - radius), float(centre + radius)))
    return _svg(axes)


def plot_spectra(entries: list[ModelColumn], group: Group) -> str | None:
    axes = _axes("principal component", "fraction of the variance")
    for entry, result in zip(entries, group.results, strict=True):
        fractions = result.details.get("spectrum") if result else None
        if fractions:
            axes.loglog(range(1, len(fractions) + 1), fractions, color=entry.colour)
    return _svg(axes) if axes.lines else None


def plot_curves(entries: list[ModelColumn]) -> dict[str, str]:
    plots = {}
    for key, label in _CURVES.items():
        axes = _axes("step", label)
        for entry in entries:
            rows = [row for row in entry.curves if isinstance(row.get(key), int | float)]
            if rows:
                # Thin the rows out from the end, so that the last one is always drawn.
                stride = 1 + len(rows) // _CURVE_POINTS
                rows = rows[::-stride][::-1]
                steps = [row["step"] for row in rows]
                values = [row[key] for row in rows]
                axes.plot(steps, values, color=entry.colour, marker="." if len(rows) < 30 else "")
        low, high = axes.dataLim.intervaly
        if 0 < 30 * low < high < np.inf:  # such as the losses of different methods
            axes.set_yscale("log")
        if axes.lines:
            plots[label] = _svg(axes)
    return plots


def plot_map(places: Floats, colours: Iterable[str]) -> str:
    axes = Figure(figsize=(3.4, 3.0), layout="constrained").add_subplot()
    axes.scatter(places[:, 0], places[:, 1], s=11, c=list(colours), linewidths=0, alpha=0.85)
    axes.set_axis_off()
    return _svg(axes)


def plot_line(x: Sequence[float], y: Sequence[float], x_label: str, y_label: str) -> str:
    axes = _axes(x_label, y_label)
    axes.plot(x, y, color=COLOURS[0], marker="o" if len(x) < 10 else "")
    return _svg(axes)


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.2, 2.9), layout="constrained").add_subplot()
    axes.set_xlabel(x, color=_GREY)
    axes.set_ylabel(y, color=_GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#afb8c1")
    axes.tick_params(which="both", color="#afb8c1", labelcolor=_GREY, labelsize=9)
    axes.grid(color="#eaeef2")
    return axes


def _svg(axes: Axes) -> str:
    figure = axes.get_figure()
    drawing = io.BytesIO()
    assert isinstance(figure, Figure)
    with mpl.rc_context({"svg.hashsalt": "trunkhub"}):  # the same results give the same bytes
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri("svg+xml", drawing.getvalue())
