"""The run folder of `fit`: its record, its model, and the training that it may resume."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.core.files import write_text
from trunkhub.core.options import describe
from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.model_folder import FIT, Provenance, provenance_of, read_config
from trunkhub.formats.results import Record
from trunkhub.formats.versions import check_format, read_json
from trunkhub_train.fitting.budget import Budget
from trunkhub_train.fitting.result import FitResult
from trunkhub_train.runs.folder import check_empty, lock_folder

FORMAT = 2
KEPT_MODELS = 5
MODEL = "model"
REPORT = "report.html"
START = "start"


class FitRecord(Record):
    format: int = FORMAT
    key: str = ""
    """A hash of the images, labels, backbones and options of the finished model."""
    data: str | None = None
    """Its DATA string, for `review`."""
    result: dict[str, Any] | None = None
    """What `fit` returned."""
    pending_key: str = ""
    """The like hash of the call that `training/` belongs to."""
    tries_crop: bool | None = None
    budget: Budget | None = None
    advice: str = ""


class FitFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL
        self.training = path / "training"
        self._draft = path / ".new"
        self.record = self._read()

    @property
    def has_finished_model(self) -> bool:
        return self.record.result is not None and self.model.exists()

    @property
    def result(self) -> FitResult:
        return FitResult.model_validate({**(self.record.result or {}), "run": self.path})

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the finished model, if there is one."""
        provenance = self._provenance()
        return provenance.adapter.classes if provenance and provenance.adapter else ()

    @property
    def decision(self) -> DecisionRule | None:
        """The rule that `calibrate` stored with the finished model."""
        provenance = self._provenance()
        return provenance.decision if provenance else None

    def _provenance(self) -> Provenance | None:
        if not self.has_finished_model:
            return None
        try:
            return provenance_of(read_config(self.model), str(self.model))
        except InputError:  # A damaged model must not keep `fit` from making its successor.
            return None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with lock_folder(self.path):
            self.record = self._read()
            self.update()
            if (self._draft / FIT).exists():  # a whole draft, whose installation was cut short
                self._install_draft()
            yield

    def update(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        write_text(self.path / FIT, self.record.model_dump_json(indent=2) + "\n")

    def begin(self, key: str) -> None:
        """Drop the unfinished training of any other call."""
        if key != self.record.pending_key:
            shutil.rmtree(self.training, ignore_errors=True)
            self.update(format=FORMAT, pending_key=key, tries_crop=None, budget=None, advice="")

    def new_draft(self) -> Path:
        """Return an empty folder in which to lay out the next model, report and start."""
        shutil.rmtree(self._draft, ignore_errors=True)
        self._draft.mkdir()
        return self._draft

    def install_interim(self) -> None:
        """Give a run that has no finished model the draft's, to use while it fine-tunes."""
        shutil.rmtree(self.model, ignore_errors=True)
        (self._draft / MODEL).rename(self.model)
        shutil.rmtree(self._draft)

    def install(self, record: FitRecord) -> None:
        """Make the whole draft the run's model. The earlier one stays in place until now."""
        write_text(self._draft / FIT, record.model_dump_json(indent=2) + "\n")
        self._install_draft()

    def _install_draft(self) -> None:
        """Every step can be repeated, so a later call finishes what a killed one began."""
        if (self._draft / MODEL).exists():
            if self.has_finished_model:
                self._keep_earlier_model()
            shutil.rmtree(self.model, ignore_errors=True)
            (self._draft / MODEL).rename(self.model)
        shutil.rmtree(self.training, ignore_errors=True)
        if (self._draft / START).exists():
            shutil.rmtree(self.path / START, ignore_errors=True)
        for name in (START, REPORT, FIT):
            if (self._draft / name).exists():
                (self._draft / name).replace(self.path / name)
        shutil.rmtree(self._draft)
        self.record = self._read()
        for number in self._earlier_numbers()[:-KEPT_MODELS]:
            log.info("Removing model-%d, as a run keeps %d earlier models", number, KEPT_MODELS)
            shutil.rmtree(self.path / f"model-{number}")
            (self.path / f"report-{number}.html").unlink(missing_ok=True)

    def _keep_earlier_model(self) -> None:
        number = max(self._earlier_numbers(), default=0) + 1
        if (self.path / REPORT).exists():
            shutil.copyfile(self.path / REPORT, self.path / f"report-{number}.html")
        log.info("The earlier model is now %s", self.path / f"model-{number}")
        self.model.rename(self.path / f"model-{number}")

    def _earlier_numbers(self) -> list[int]:
        matches = (re.fullmatch(r"model-([1-9][0-9]*)", each.name) for each in self.path.iterdir())
        return sorted(int(match[1]) for match in matches if match)

    def _read(self) -> FitRecord:
        if not (self.path / FIT).is_file():
            check_empty(self.path, "a run folder of 'fit'")
            return FitRecord()
        record = read_json(self.path / FIT)
        if not {"format", "key"} <= record.keys():
            check_empty(self.path, "a run folder of 'fit'")  # the file is another tool's
        check_format(record.get("format"), FORMAT, f"the run {self.path}")
        try:
            return FitRecord.model_validate(record)
        except ValidationError as error:
            raise InputError(f"{self.path / FIT} is damaged: {describe(error)}") from error
