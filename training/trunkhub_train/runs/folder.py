"""The run folder: who may write to it, and which command may carry on in it."""

import json
import secrets
import shutil
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trunkhub.core.errors import InputError
from trunkhub.core.files import make_folder, write_text
from trunkhub.core.hardware import Precision
from trunkhub.data.dataset import first_fingerprint
from trunkhub.formats.model_folder import CONFIG, RECIPE
from trunkhub.formats.results import DataRecord
from trunkhub.formats.versions import check_format, read_json
from trunkhub_train.recipes.loading import load_recipe
from trunkhub_train.recipes.plan import Plan
from trunkhub_train.recipes.schema import RESCUE_KEYS, RESUMABLE_KEYS
from trunkhub_train.recipes.writing import to_yaml
from trunkhub_train.runs.checkpoints import list_checkpoints

FORMAT = 1
_RECORD = "run.json"
# The loader workers of a killed run inherit its lock, and take up to five seconds to notice.
_LOCK_PATIENCE = 6


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.diverged = path / ".diverged"
        """Exists if the last attempt was stopped by non-finite steps."""
        self._lock = ExitStack()

    @property
    def finished(self) -> bool:
        return (self.model / CONFIG).is_file()

    @property
    def id(self) -> str:
        """A random name that stays the same across resumes."""
        return str(self._record()["id"])

    @property
    def has_begun(self) -> bool:
        return self._is_ours and bool(self.finished or list_checkpoints(self.checkpoints))

    @property
    def _is_ours(self) -> bool:
        """Other tools write a `run.json` too. A damaged one beside our work is reported as such."""
        if self.finished or list_checkpoints(self.checkpoints):
            return (self.path / _RECORD).is_file()
        with suppress(InputError):
            return {"format", "id", "data"} <= read_json(self.path / _RECORD).keys()
        return False

    def cpu_precision(self) -> Precision:
        """Return what `auto` means on a CPU: a run that began in float32 stays in it."""
        return "fp32" if self.has_begun and not self._record().get("reduced_precision") else "auto"

    def began_with(self, plan: Plan) -> bool:
        return self.has_begun and not self._changes(plan)

    def check(self, plan: Plan) -> None:
        """Refuse a folder that holds something else than a run of this plan. Writes nothing."""
        if not self._is_ours:
            check_empty(self.path, "a run folder")
            return
        changes = self._changes(plan) if self.has_begun else []
        if changes:
            raise InputError(
                f"{self.path} holds a different run ({'; '.join(changes)}); "
                f"to resume that one, give {self.path / RECIPE} as the recipe with its data, "
                "or else choose a new folder"
            )

    def claim(self, plan: Plan, *, reduced_precision: bool) -> None:
        """Become the folder's only writer until `unlock`, and record the plan in it."""
        self.check(plan)
        self._lock.enter_context(lock_folder(self.path))
        self.check(plan)  # the last holder may have saved meanwhile
        for tmp in [*self.path.glob(".draft-*"), *self.checkpoints.glob(".draft-*")]:
            if tmp.is_dir():
                shutil.rmtree(tmp)
            else:
                tmp.unlink()
        if self.finished:
            return

        if list_checkpoints(self.checkpoints):
            record = self._record()
        else:
            run_id = secrets.token_hex(6)
            record = {"format": FORMAT, "id": run_id, "reduced_precision": reduced_precision}
        record |= {"data": plan.record.model_dump(mode="json"), "inputs": plan.inputs}
        write_text(self.path / _RECORD, json.dumps(record, indent=2) + "\n")
        write_text(self.path / RECIPE, to_yaml(plan.recipe))
        self.diverged.unlink(missing_ok=True)

    def unlock(self) -> None:
        self._lock.close()

    def _record(self) -> dict[str, Any]:
        record = read_json(self.path / _RECORD)
        check_format(record.get("format"), FORMAT, f"the run {self.path}")
        return record

    def _changes(self, plan: Plan) -> list[str]:
        """Say in words how a plan differs from the one that the run began with."""
        old_data = DataRecord.model_validate(self._record()["data"])
        old = load_recipe(self.path / RECIPE).flat()
        new = plan.recipe.flat()
        may_change = ["description", *RESUMABLE_KEYS]
        if self.diverged.exists():
            may_change += RESCUE_KEYS
        changes = [
            f"{key} was {json.dumps(old.get(key))}, now {json.dumps(new.get(key))}"
            for key in old | new
            if old.get(key) != new.get(key) and key not in may_change
        ]
        inputs = self._record().get("inputs", {})  # which release 0.1 did not store
        changes += [
            f"the {name} has changed"
            for name in inputs.keys() - {"data"}
            if inputs[name] != plan.inputs.get(name) and not changes
        ]
        fingerprint = plan.record.fingerprint if inputs else first_fingerprint(**plan.used)
        if old_data.fingerprint != fingerprint:
            before = _in_words(old_data)
            now = _in_words(plan.record)
            if before == now:
                now = "as many but with other names, labels or contents"
            changes.append(f"the data was {before}, now {now}")
        return changes


def check_empty(path: Path, kind: str) -> None:
    if path.is_file():
        raise InputError(f"{path} is a file; a run needs a folder of its own")
    stray = next(path.glob("[!.]*"), None)
    if stray:
        raise InputError(
            f"{path} is not {kind} and is not empty (it holds {stray.name}); choose a new folder"
        )


def lock_folder(path: Path) -> AbstractContextManager[Any]:
    """Become a run folder's only writer, until the returned context ends."""
    try:
        return FileLock(make_folder(path) / ".lock").acquire(timeout=_LOCK_PATIENCE)
    except Timeout:
        raise InputError(
            f"another process is training in {path}; stop it or choose a new folder"
        ) from None


def _in_words(data: DataRecord) -> str:
    sizes = " and ".join(f"{count} {split}" for split, count in data.sizes.items())
    return f"{data.name} with {sizes} images in {data.num_classes} classes"
