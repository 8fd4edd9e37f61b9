"""Draw in-domain against transfer accuracy from the studies' summaries, for docs/results.md.

python tools/evidence_plot.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from trunkhub_train import StudySummary

ROOT = Path(__file__).parents[1]
PANELS = [
    ("fashion", "From Fashion-MNIST to far targets", ("cifar100", "flowers102", "grocery")),
    ("cpu-balance", "From half of CIFAR-100 to far targets", ("flowers102", "grocery")),
    ("cpu-balance", "From half of CIFAR-100 to the other half", ("unseen",)),
]
COLOURS = {"ce": "C0", "supdcl": "C1", "ce-cdl-uni": "C2", "supdcl-cdl-uni": "C3"}
"""By method, as a study names its runs. Markers tell a method's rows apart."""


def main() -> None:
    figure = Figure((13, 5.2), layout="constrained")
    panels = figure.subplots(1, len(PANELS))
    for axes, (name, title, targets) in zip(panels, PANELS, strict=True):
        file = ROOT / "evidence" / name / "summary.json"
        markers = {colour: iter("os^Dv") for colour in COLOURS.values()}
        for label, row in StudySummary.model_validate_json(file.read_bytes()).rows.items():
            own = np.ravel(row.cells["classifier top-1"].values)
            far = np.mean([np.ravel(row.cells[target].values) for target in targets], axis=0)
            if label == "untrained":  # its classifier guesses, far to the left of the others
                axes.axhline(far.mean(), color="0.5", linestyle="--", label=label)
                continue
            colour = COLOURS[Path(row.models[0][0]).parent.name.partition("-seed")[0]]
            style = colour + next(markers[colour])
            axes.plot(own.mean(), far.mean(), style, markersize=9, mfc="none", mew=2, label=label)
            axes.plot(own, far, style, markersize=3, alpha=0.4)
        axes.set(title=title, xlabel="In domain: classifier top-1")
        axes.set_ylabel(f"Mean probe top-1: {', '.join(targets)}")
        axes.grid(color="0.9")
    for axes, side, columns in ((panels[0], "left", 2), (panels[-1], "right", 4)):
        figure.legend(*axes.get_legend_handles_labels(), loc=f"outside lower {side}", ncols=columns)
    figure.savefig(ROOT / "docs" / "transfer.png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main()
