"""The run folder of `fit`: its record, its one model, and the training runs that it may resume."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from trunkhub.console import log
from trunkhub.errors import InputError
from trunkhub.files import write_text
from trunkhub.formats.model_folder import FIT
from trunkhub.formats.results import Record
from trunkhub.formats.versions import check_format, read_json
from trunkhub.options import describe
from trunkhub_train.runs.folder import check_empty, lock_folder

FORMAT = 1


class FitRecord(Record):
    format: int = FORMAT
    key: str = ""
    """A hash of the images, their labels, the start models and the options."""
    sizes: dict[str, dict[str, int]] = Field(default_factory=dict)
    """The image size and epochs of each training run that has begun."""
    result: dict[str, Any] | None = None
    """What `fit` returned, once it has finished."""


class FitFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"
        self.training = path / "training"
        self.record = self._read()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with lock_folder(self.path):
            self.record = self._read()
            self.update()
            yield

    def update(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        write_text(self.path / FIT, self.record.model_dump_json(indent=2) + "\n")

    def install(self, key: str, write: Callable[[Path], object]) -> None:
        """Make what `write` saves the run's model. One that an earlier `fit` finished is kept."""
        new, old = self.path / ".new", self.path / ".old"
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        write(new)
        if self.record.result is not None and self.model.exists():
            names = (self.path / f"model-{number}" for number in count(1))
            kept = self.model.rename(next(name for name in names if not name.exists()))
            log.info("The earlier model is now %s", kept)
        if key != self.record.key:
            shutil.rmtree(self.training, ignore_errors=True)
            self.update(key=key, sizes={})
        self.update(result=None)
        if self.model.exists():
            self.model.rename(old)
        new.rename(self.model)
        shutil.rmtree(old, ignore_errors=True)

    def _read(self) -> FitRecord:
        if not (self.path / FIT).is_file():
            check_empty(self.path, "a run folder of 'fit'")
            return FitRecord()
        if not {"format", "key"} <= (record := read_json(self.path / FIT)).keys():
            check_empty(self.path, "a run folder of 'fit'")  # the file is another tool's
        check_format(record.get("format"), FORMAT, f"the run {self.path}")
        try:
            return FitRecord.model_validate(record)
        except ValidationError as error:
            raise InputError(f"{self.path / FIT} is damaged: {describe(error)}") from error
