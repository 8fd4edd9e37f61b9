"""Opening what a finished `fit` knows about its model."""

from dataclasses import dataclass
from pathlib import Path

from trunkhub.core.files import PathLike
from trunkhub.formats.held_out import HeldOut, read_held_out
from trunkhub.formats.model_folder import FIT, provenance_of, read_config
from trunkhub.models.resolver import resolve_model
from trunkhub_train.fitting.folder import MODEL, FitFolder


@dataclass(frozen=True)
class Fitted:
    folder: Path
    classes: tuple[str, ...]
    held_out: HeldOut
    run: FitFolder | None
    """The run whose present model this is, if it still lies in one."""


def open_fitted(model: PathLike) -> Fitted:
    ref = resolve_model(model)
    held_out = read_held_out(ref.folder, ref.name)
    assert ref.folder is not None
    folder = ref.folder.resolve()
    provenance = provenance_of(read_config(folder), ref.name)
    assert provenance is not None
    assert provenance.adapter is not None
    is_in_run = folder.name == MODEL and (folder.parent / FIT).is_file()
    run = FitFolder(folder.parent) if is_in_run else None
    return Fitted(folder, provenance.adapter.classes, held_out, run)
