"""A study's pictures."""

from pathlib import Path

from matplotlib.figure import Figure

from trunkhub.core.files import atomic_write
from trunkhub.formats.metrics import read_metrics
from trunkhub.formats.model_folder import METRICS
from trunkhub_train.studies.summary import StudySummary


def draw_means(summary: StudySummary, out: Path) -> None:
    """Draw a panel for each measure: means with intervals, single runs, and the paper's results."""
    rows = list(summary.rows.values())
    measures = rows[0].measures
    figure = Figure((2 + 2.6 * len(measures), 1 + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for axes, measure in zip(panels, measures, strict=True):
        for height, cell in enumerate(row.cells[measure] for row in rows):
            runs = [value for seed in cell.values for value in seed if value is not None]
            axes.plot(runs, [height] * len(runs), "|", color="0.6")
            if cell.mean is not None:
                axes.plot(
                    cell.mean.interval or [], [height] * 2 if cell.mean.interval else [], "C0"
                )
                axes.plot(cell.mean.value, height, "C0o")
            if cell.paper is not None:
                axes.plot(cell.paper, height, "C3x", label="paper")
        handles = axes.get_legend_handles_labels()[0]
        if handles:
            axes.legend(handles=handles[:1], fontsize=8)
        axes.set_title(measure, fontsize=10, parse_math=False)
        axes.grid(axis="x", color="0.9")
    panels[0].set_yticks(range(len(rows)), list(summary.rows), parse_math=False)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    _save(figure, out)


def draw_training(summary: StudySummary, keys: list[str], out: Path) -> None:
    """Draw some metrics over the epochs, with a line for each run and a colour for each row."""
    figure = Figure((3.4 * len(keys), 3.2), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for colour, (name, row) in enumerate(summary.rows.items()):
            files = [out.parent / model / METRICS for seed in row.models for model in seed]
            for index, file in enumerate(file for file in files if file.is_file()):
                points = [line for line in read_metrics(file) if line.get(key) is not None]
                label = None if index else name.replace("$", r"\$")
                epochs, values = ([line[k] for line in points] for k in ("epoch", key))
                axes.plot(epochs, values, f"C{colour}", linewidth=1, label=label)
        axes.set_title(key, fontsize=10, parse_math=False)
        axes.set_xlabel("epoch")
    figure.axes[0].legend(fontsize=8)
    _save(figure, out)


def _save(figure: Figure, out: Path) -> None:
    with atomic_write(out) as tmp:
        figure.savefig(tmp, dpi=100, metadata={"Software": None})
