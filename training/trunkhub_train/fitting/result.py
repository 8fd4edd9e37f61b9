"""What `fit` returns, as data, as text and as a notebook's table."""

import shlex
from html import escape
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, computed_field

from trunkhub.core.text import printable
from trunkhub.formats.model_folder import CARD, EXPORTS, CandidateRecord

_COLUMNS = {"top1": "top-1", "balanced": "balanced"}
_CANDIDATES_SHOWN = 3


class LearningPoint(BaseModel):
    """How a linear classifier on the pretrained features does with some of the training images."""

    images: int
    balanced: float
    recalls: dict[str, float]


class FitResult(BaseModel):
    """The model that `fit` kept, and how it was chosen. Printing gives a summary."""

    model_config = ConfigDict(frozen=True)

    run: Path
    """The run folder, which is a MODEL."""
    verdict: tuple[str, ...] = ()
    """What the model is worth, in sentences. The first compares it with the majority class."""
    beats_majority: bool | None = None
    """Whether it is better than always answering the commonest class, beyond noise."""
    test: dict[str, dict[str, float]] = {}
    """The scores on the test split of the pretrained `start` and of the `model`: `top1` and
    `balanced` accuracy, each with the `_low` and `_high` end of its 95% interval, the `majority`
    class's top-1, and `map`. It is empty if there is no test split."""
    test_images: int = 0
    """The size of the test split."""
    test_objects: int | None = None
    """The number of objects that those images show."""
    cross_validated: dict[str, float] | None = None
    """The like accuracies over all images, if the test split has too few objects."""
    classes: dict[str, dict[str, Any]] = {}
    """Each class's `precision`, `recall`, `f1`, `images` and `objects` in the test split, the
    weakest first. A class with one object is not `measured`."""
    candidates: tuple[CandidateRecord, ...]
    """Each candidate's `name` and `classifier`, its validation scores (`top1`, `balanced`, and the
    mAP on `known` and `new` classes), the number of held-out `images` behind them, and whether it
    was `chosen`."""
    learning_curve: tuple[LearningPoint, ...] = ()
    """Validation scores with a quarter, a half and all of the training objects."""
    advice: str = ""
    """What more time would probably buy."""
    seconds: float = 0.0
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

    def to_record(self) -> dict[str, Any]:
        """Convert to plain values.

        Returns:
            What the run folder stores, which holds no path.
        """
        return self.model_dump(mode="json", include=set(FitResult.model_fields) - {"run"})

    def __str__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self._rows()]
        width = max(len(row[0]) for row in rows)
        table = [
            f"{name:<{width}}{''.join(f'{cell:>10}' for cell in cells)}  {mark}".rstrip()
            for name, *cells, mark in rows
        ]
        files = [f"{name:<8}{getattr(self, name)}" for name in ("model", "card", "report")]
        command = shlex.join(["trunkhub", "predict", str(self.onnx), "PHOTO"])
        sections = [[*map(printable, self._sentences())], table, files, [f"Next: {command}"]]
        return "\n\n".join("\n".join(section) for section in sections)

    def _repr_html_(self) -> str:
        sentences = "".join(f"<p>{escape(sentence)}</p>" for sentence in self._sentences())
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._rows())
        table = "".join(f"<tr>{row}</tr>" for row in cells)
        return f"{sentences}<table><caption>{escape(str(self.model))}</caption>{table}</table>"

    def _sentences(self) -> list[str]:
        untested = [] if self.test else ["There is no test split, so nothing says how good it is."]
        return [*self.verdict, *untested, *filter(None, [self.advice])]

    def _rows(self) -> list[list[str]]:
        """Show the pretrained backbone, the chosen candidate and the best of the others."""
        ranked = sorted(self.candidates[1:], key=_rank, reverse=True)
        shown = [self.candidates[0], *ranked[:_CANDIDATES_SHOWN]]
        rows = [["In validation", *_COLUMNS.values(), "mAP", "mAP, new", ""]]
        for each in (each for each in self.candidates if each in shown):
            scores = [_number(x) for x in (each.top1, each.balanced, each.known, each.new)]
            rows.append([each.name, *scores, "chosen" if each.chosen else ""])
        if self.test:
            rows += [[""] * 6, [f"On {self.test_images} test images", *rows[0][1:4], "", ""]]
            for key, name in (("start", "Pretrained backbone (frozen)"), ("model", "Chosen model")):
                scores = [_number(self.test[key].get(metric)) for metric in (*_COLUMNS, "map")]
                rows.append([name, *scores, "", ""])
        return rows


def _rank(record: CandidateRecord) -> tuple[bool, float]:
    return record.chosen, sum(
        filter(None, (record.top1, record.balanced, record.known, record.new))
    )


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"
