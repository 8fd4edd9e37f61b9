"""A study's outcome: every value, their means, and paired differences from the baseline."""

import math
from typing import Any

import numpy as np
from pydantic import ValidationInfo, field_validator
from scipy.stats import t as student

from trunkhub.core.version import __version__
from trunkhub.formats.results import Record

FORMAT = 1
_RENAMED_MEASURES = {"own head": "classifier top-1"}
"""A stored summary may have a measure under its first name, or under both."""


class Mean(Record):
    value: float
    interval: tuple[float, float] | None
    """Student's 95% interval over the seeds, or with one seed over the folds."""


class Cell(Record):
    values: list[list[float | None]]
    """By seed, then by fold."""
    mean: Mean | None
    """None if any value is."""
    difference: Mean | None
    """From the row that this one is against, paired by seed and fold."""
    paper: float | None


class RowSummary(Record):
    cells: dict[str, Cell]
    against: str | None = None
    tuned: dict[str, dict[str, Any]]
    """The options that tuning chose, by fold."""
    trials: dict[str, list[tuple[dict[str, Any], float | None]]]
    """Every tried setting and its validation score, by fold."""
    models: list[list[str]]
    """By seed, then by fold; trained ones relative to the study's folder."""
    skipped: str | None = None
    """Why the row's model could not be had."""

    @field_validator("cells")
    @classmethod
    def _read_renamed_measures(
        cls, cells: dict[str, Cell], info: ValidationInfo
    ) -> dict[str, Cell]:
        if info.mode != "json":  # A running study's measures keep the names that it gives them.
            return cells
        return {_RENAMED_MEASURES.get(name, name): cell for name, cell in cells.items()}

    @property
    def measures(self) -> list[str]:
        return list(self.cells)


class StudySummary(Record):
    """What `study` returns, and writes as `summary.json`."""

    format: int = FORMAT
    """The version of this record's format."""
    trunkhub_version: str = __version__
    """The version that wrote it."""
    name: str
    """The study's name."""
    data: str
    """The data set's name."""
    overrides: dict[str, Any]
    """The recipe options that were changed for every row."""
    seeds: list[int]
    """The seeds that were run."""
    folds: list[str]
    """The folds' names, if the study has folds."""
    rows: dict[str, RowSummary]
    """Each row by its label. Its `cells` hold each measure's values, mean and difference."""

    def to_markdown(self) -> str:
        """Lay out the summary as a table.

        Returns:
            Markdown, with each mean, half its interval, and its paired difference.
        """
        measures = next(iter(self.rows.values())).measures
        lines = [["", *measures], ["---", *["---:"] * len(measures)]]
        for name, row in self.rows.items():
            usual = row.against in (None, next(iter(self.rows)))
            title = name if usual else f"{name} (against {row.against})"
            lines.append([title, *(_in_words(row.cells[measure]) for measure in measures)])
        escaped = ([" ".join(cell.replace("|", r"\|").split()) for cell in line] for line in lines)
        table = "".join(f"| {' | '.join(line)} |\n" for line in escaped)
        skipped = (f"{name}: {row.skipped}" for name, row in self.rows.items() if row.skipped)
        return table + "".join(f"\n    Skipped {' '.join(text.split())}\n" for text in skipped)

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


def make_cell(
    values: list[list[float | None]], baseline: list[list[float | None]] | None, paper: float | None
) -> Cell:
    table = np.array(values, float)  # (seeds, folds), with NaN where a value is missing
    difference = None if baseline is None else _mean(table - np.array(baseline, float))
    return Cell(values=values, mean=_mean(table), difference=difference, paper=paper)


def _mean(values: Any) -> Mean | None:
    # The independent samples are the seeds or, if there is only one, the folds.
    units = values.mean(axis=1) if len(values) > 1 else values[0]
    mean = float(units.mean())
    if not math.isfinite(mean):
        return None
    if np.ptp(units) == 0:  # one run, or a ready-made model that no seed changes
        return Mean(value=mean, interval=None)
    half = float(student.ppf(0.975, len(units) - 1) * units.std(ddof=1) / math.sqrt(len(units)))
    return Mean(value=mean, interval=(mean - half, mean + half))


def _decimals_for(value: float) -> int:
    """Keep about three digits."""
    if abs(value) >= 10:
        return 1
    return 2 if abs(value) >= 1 else 3


def _in_words(cell: Cell) -> str:
    paper = "" if cell.paper is None else f", paper {cell.paper:g}"
    if cell.mean is None:
        return f"missing{paper}"
    digits = _decimals_for(cell.mean.value)

    def number(mean: Mean, sign: str = "") -> str:
        spread = f" ± {mean.interval[1] - mean.value:.{digits}f}" if mean.interval else ""
        return f"{mean.value:{sign}.{digits}f}{spread}"

    difference = f" ({number(cell.difference, '+')})" if cell.difference else ""
    return number(cell.mean) + difference + paper
