"""Draw in-domain against transfer accuracy from the studies' summaries, for docs/evidence.md.

python benchmarks/evidence_plot.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from trunkhub_train import StudySummary

ROOT = Path(__file__).parents[1]
PANELS = {
    "fashion": ("From Fashion-MNIST", ("cifar100", "flowers102", "grocery")),
    "cpu-balance": ("From half of CIFAR-100", ("flowers102", "grocery")),
}
COLOURS = {"ce": "C0", "supdcl": "C1", "ce-cdl-uni": "C2", "supdcl-cdl-uni": "C3"}
"""By method, as a study names its runs. Markers tell a method's rows apart."""


def main() -> None:
    figure = Figure((10, 5.4), layout="constrained")
    for axes, (name, (title, targets)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        file = ROOT / "evidence" / name / "summary.json"
        markers = {colour: iter("os^Dv") for colour in COLOURS.values()}
        for label, row in StudySummary.model_validate_json(file.read_bytes()).rows.items():
            own = np.ravel(row.cells["classifier top-1"].values)
            far = np.mean([np.ravel(row.cells[target].values) for target in targets], axis=0)
            colour = COLOURS[Path(row.models[0][0]).parent.name.partition("-seed")[0]]
            style = colour + next(markers[colour])
            axes.plot(own.mean(), far.mean(), style, markersize=9, label=label)
            axes.plot(own, far, style, markersize=3, alpha=0.4)
        axes.set(title=title, xlabel="In domain: classifier top-1")
        axes.set_ylabel(f"Mean probe top-1: {', '.join(targets)}")
        axes.legend(fontsize=8, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14))
        axes.grid(color="0.9")
    figure.savefig(ROOT / "docs" / "transfer.png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main()
