"""Checkpoints: tensors and plain values, written whole or not at all."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.files import atomic_write
from trunkhub.formats.versions import check_format

FORMAT = 1
_KEPT = 2  # so that one is left if the newest is damaged


def list_checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints in a folder, newest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 9 + ".pt"), reverse=True)


def save_checkpoint(folder: Path, step: int, state: dict[str, Any]) -> None:
    target = folder / f"step-{step:09d}.pt"
    try:
        with atomic_write(target) as tmp, tmp.open("wb") as stream:
            torch.save({"format": FORMAT, **state}, stream)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise TrunkhubError(
            f"cannot save {target}: {first_line(cause)}; earlier checkpoints are intact, "
            "so fix that and run the same command to resume"
        ) from error
    for old in list_checkpoints(folder)[_KEPT:]:
        old.unlink()


def load_newest(folder: Path) -> dict[str, Any] | None:
    """Return the newest checkpoint that is whole, and set any newer ones aside."""
    damaged = []
    for path in list_checkpoints(folder):
        try:
            state = _load(path)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
            log.warning("%s is damaged (%s)", path, first_line(error))
            damaged.append(path)
            continue
        check_format(state.get("format"), FORMAT, f"the checkpoint {path}")
        for newer in damaged:  # or they would push good ones out
            newer.replace(newer.with_suffix(".damaged"))
        return state
    if damaged:
        raise InputError(f"every checkpoint in {folder} is damaged; remove it to train afresh")
    return None


def _load(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:  # an error in opening it is no sign of damage
        try:
            entry = zipfile.ZipFile(stream).testzip()  # torch.load ignores the checksums
        except (OSError, ValueError) as error:
            raise zipfile.BadZipFile(first_line(error)) from error
    if entry is not None:
        raise zipfile.BadZipFile("a checksum is wrong")
    return torch.load(path, map_location="cpu", weights_only=True)
