"""Draw the stored race's accuracies against its minutes, for the README.

python -m tools.race_plot
"""

import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common.report import RESULTS

PLOT = Path(__file__).parents[1] / "docs" / "race.png"
COLOURS = {"fit": "C0", "fastai": "C1", "AutoGluon": "C2"}
BACKBONES = {
    "dinov2-small": ("DINOv2-S", "o"),
    "resnet18.a1_in1k": ("ResNet-18", "s"),
    "mobilenetv3_large_100.ra_in1k": ("MobileNetV3", "^"),
}
"""Each one's name in the legend, and its marker."""


def main() -> None:
    rows = json.loads((RESULTS / "fit_race.json").read_bytes())["rows"]
    panels: dict[str, dict[tuple[str, str], list[tuple[float, float]]]] = {}
    for row in rows:
        tool = row["Tool"].strip("`").split()[0]
        lines = panels.setdefault(row["Data"], {})
        lines.setdefault((tool, row["Backbone"]), []).append((row["Minutes"], row["Top-1"]))

    figure = Figure((11, 3.8), layout="constrained")
    (all_axes,) = figure.subplots(1, len(panels), sharex=True, squeeze=False)
    for axes, (data, lines) in zip(all_axes, panels.items(), strict=True):
        for (tool, backbone), points in lines.items():
            name, marker = BACKBONES[backbone]
            minutes, accuracies = zip(*points, strict=True)
            label = f"{tool}, {name}"
            axes.plot(minutes, accuracies, color=COLOURS[tool], marker=marker, ms=8, label=label)
        axes.set(title=data, xlabel="Minutes")
        axes.grid(color="0.9")
    all_axes[0].set(ylabel="Top-1, %", xlim=(0, 1.1 * max(row["Minutes"] for row in rows)))
    by_label = {line.get_label(): line for axes in all_axes for line in axes.get_lines()}
    figure.legend(handles=list(by_label.values()), loc="outside lower center", ncols=3)
    figure.savefig(PLOT, dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main()
