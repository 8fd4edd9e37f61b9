"""What `fit` returns, as data, as text and as a notebook's table."""

import shlex
from html import escape
from pathlib import Path

from pydantic import BaseModel, ConfigDict, computed_field

from trunkhub.formats.model_folder import CARD, EXPORTS, CandidateRecord
from trunkhub.text import printable

_MEASURES = {"top1": "top-1", "map": "mAP"}


class FitResult(BaseModel):
    """The model that `fit` kept, and how it was chosen. Printing gives a summary."""

    model_config = ConfigDict(frozen=True)

    run: Path
    """The run folder, which is a MODEL."""
    candidates: tuple[CandidateRecord, ...]
    """Each candidate's `name`, its mAP on `known` and `new` classes in validation, and whether it
    was `chosen`."""
    test: dict[str, dict[str, float]]
    """`top1` and `map` on the test split, of the frozen `start` and of the `model`. It is empty if
    there is no test split."""
    test_images: int
    """The size of the test split."""
    seconds: float
    """How long the call that finished the run took."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def model(self) -> Path:
        """The model folder."""
        return self.run / "model"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def onnx(self) -> Path:
        """Its checked ONNX export."""
        return self.model / EXPORTS / "model.onnx"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def card(self) -> Path:
        """Its model card."""
        return self.model / CARD

    @computed_field  # type: ignore[prop-decorator]
    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.run / "report.html"

    def __fspath__(self) -> str:
        return str(self.model)

    def __str__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self._rows()]
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:<{width}}{a:>8}{b:>8}  {mark}".rstrip() for name, a, b, mark in rows]
        files = [f"{name:<8}{getattr(self, name)}" for name in ("model", "card", "report")]
        command = shlex.join(["trunkhub", "predict", str(self.onnx), "PHOTO"])
        return "\n".join([*lines, "", *files, "", f"Next: {command}"])

    def _repr_html_(self) -> str:
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._rows())
        table = "".join(f"<tr>{row}</tr>" for row in cells)
        return f"<table><caption>{escape(str(self.model))}</caption>{table}</table>"

    def _rows(self) -> list[list[str]]:
        """Of each adapter's degrees, only the chosen or else the best one is shown."""
        shown: dict[str, CandidateRecord] = {}
        for each in self.candidates:
            family = each.name.rstrip("0123456789%") if each.name.endswith("%") else each.name
            shown[family] = max(shown.get(family, each), each, key=_merit)
        rows = [["Validation mAP on classes that are", "known", "new", ""]]
        rows += [
            [c.name, _number(c.known), _number(c.new), "chosen" * c.chosen] for c in shown.values()
        ]
        rows += [[""] * 4]
        if not self.test:
            return [*rows, ["There is no test split to score.", "", "", ""]]
        rows += [[f"On {self.test_images} test images", *_MEASURES.values(), ""]]
        for key, name in (("start", "The frozen start"), ("model", "The chosen model")):
            rows += [[name, *(_number(self.test[key][metric]) for metric in _MEASURES), ""]]
        return rows


def _merit(record: CandidateRecord) -> tuple[bool, float]:
    return record.chosen, (record.known or 0) + (record.new or 0)


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"
