"""The run folder: who may write to it, and which command may carry on in it."""

import json
import secrets
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trunkhub.errors import InputError
from trunkhub.files import make_folder, write_text
from trunkhub.formats.model_folder import CONFIG, RECIPE
from trunkhub.formats.results import DataRecord
from trunkhub.formats.versions import check_format, read_json
from trunkhub_train.engine.plan import Plan
from trunkhub_train.recipes.loading import load_recipe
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
        self._lock: FileLock | None = None

    @property
    def finished(self) -> bool:
        return (self.model / CONFIG).is_file()

    @property
    def id(self) -> str:
        """A random name that stays the same across resumes."""
        return str(self._record()["id"])

    def check(self, plan: Plan) -> None:
        """Refuse a folder that holds something else than a run of this plan. Writes nothing."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; a run needs a folder of its own")
        if not (self.path / _RECORD).is_file():
            if stray := next(self.path.glob("[!.]*"), None):
                raise InputError(
                    f"{self.path} is not a run folder and is not empty (it holds {stray.name}); "
                    "choose a new folder"
                )
        elif (self.finished or list_checkpoints(self.checkpoints)) and (
            changes := self._changes(plan)
        ):
            raise InputError(
                f"{self.path} holds a different run ({'; '.join(changes)}); "
                "repeat its command to resume it, or choose a new folder"
            )

    def claim(self, plan: Plan) -> None:
        """Become the folder's only writer until `release`, and record the plan in it."""
        self.check(plan)
        self._lock = FileLock(make_folder(self.path) / ".lock")
        try:
            self._lock.acquire(timeout=_LOCK_PATIENCE)
        except Timeout:
            raise InputError(
                f"another process is training in {self.path}; stop it or choose a new folder"
            ) from None
        self.check(plan)  # the last holder may have saved meanwhile
        for draft in [*self.path.glob(".draft-*"), *self.checkpoints.glob(".draft-*")]:
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
        if self.finished:
            return
        if not list_checkpoints(self.checkpoints):
            data = plan.record.model_dump(mode="json")
            record = {"format": FORMAT, "id": secrets.token_hex(6), "data": data}
            write_text(self.path / _RECORD, json.dumps(record, indent=2) + "\n")
        write_text(self.path / RECIPE, to_yaml(plan.recipe))
        self.diverged.unlink(missing_ok=True)

    def release(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _record(self) -> dict[str, Any]:
        record = read_json(self.path / _RECORD)
        check_format(record.get("format"), FORMAT, f"the run {self.path}")
        return record

    def _changes(self, plan: Plan) -> list[str]:
        old_data = DataRecord.model_validate(self._record()["data"])
        old, new = load_recipe(self.path / RECIPE).flat(), plan.recipe.flat()
        free = ("description", *RESUMABLE_KEYS, *(RESCUE_KEYS if self.diverged.exists() else ()))
        changes = [
            f"{key} was {json.dumps(old.get(key))}, now {json.dumps(new.get(key))}"
            for key in old | new
            if old.get(key) != new.get(key) and key not in free
        ]
        if old_data.fingerprint != plan.record.fingerprint:
            before, now = _in_words(old_data), _in_words(plan.record)
            if before == now:
                now = "as many but with other names, labels or contents"
            changes.append(f"the data was {before}, now {now}")
        return changes


def _in_words(data: DataRecord) -> str:
    sizes = " and ".join(f"{count} {split}" for split, count in data.sizes.items())
    return f"{data.name} with {sizes} images in {data.num_classes} classes"
