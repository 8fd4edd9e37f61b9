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


def main() -> None:
    figure = Figure((10, 4.2), layout="constrained")
    for axes, (name, (title, targets)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        file = ROOT / "evidence" / name / "summary.json"
        for label, row in StudySummary.model_validate_json(file.read_bytes()).rows.items():
            own = np.ravel(row.cells["classifier top-1"].values)
            far = np.mean([np.ravel(row.cells[target].values) for target in targets], axis=0)
            (mean,) = axes.plot(own.mean(), far.mean(), "o", markersize=9, label=label)
            axes.plot(own, far, ".", color=mean.get_color(), alpha=0.5)
        axes.set(title=title, xlabel="In domain: classifier top-1")
        axes.set_ylabel(f"Mean probe top-1: {', '.join(targets)}")
        axes.legend(fontsize=8)
        axes.grid(color="0.9")
    figure.savefig(ROOT / "docs" / "transfer.png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main()
