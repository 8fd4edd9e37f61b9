"""Finding the source that a DATA string names."""

import os
from dataclasses import replace
from pathlib import Path

from trunkhub.console import log
from trunkhub.data.listing import Listing, split_name
from trunkhub.data.sources.detect import expand, list_files, list_folder
from trunkhub.data.sources.known import KNOWN, fetch_known, known_name
from trunkhub.data.sources.remote import fetch_hub
from trunkhub.errors import InputError, suggest

SAMPLE = "sample"
_FORMS = "DATA is a folder, manifest or shards, a known data set's name, hf:owner/name or sample"


def locate(source: str, label: str | None, folders: str | None) -> tuple[Listing, str, str]:
    """Return a source's rows, a name fit to publish, and the source as any process finds it."""
    if not source.strip():
        raise InputError(f"the data path is empty; {_FORMS}")
    if source == SAMPLE:
        if Path(source).is_dir():
            log.warning("using the bundled sample; write ./sample for the folder of that name")
        return list_folder(Path(__file__).parents[1] / SAMPLE, label, folders), source, source
    if source.startswith("hf:"):
        folder, name, pinned = fetch_hub(source)
        return list_folder(folder, label, folders), name, pinned
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111
    if not os.path.exists(path) and (known := known_name(source)):  # noqa: PTH110
        folder, notes = fetch_known(known)
        listing = list_folder(folder, label, folders)
        listing = replace(listing, notes=(*notes, *listing.notes))
        finish = KNOWN[known].finish
        return finish(listing) if finish else listing, known, known
    listing, name = _list_path(source, path, label, folders)
    return listing, listing.name or name, str(path)


def _list_path(
    source: str, path: Path, label: str | None, folders: str | None
) -> tuple[Listing, str]:
    if os.path.isdir(path):  # noqa: PTH112
        return list_folder(path, label, folders), _name(path)
    if os.path.isfile(path):  # noqa: PTH113
        return list_files([path], label, folders), _name(path.with_suffix(""))
    if files := expand(path):
        return list_files(files, label, folders), _name(files[0].parent)
    remedy = _FORMS if "/" in source else suggest(source, [*KNOWN, SAMPLE], _FORMS)
    raise InputError(f"no such data: {source} does not exist; {remedy}")


def _name(path: Path) -> str:
    """Name data after its path; a bare `train` or `val` would not tell two data sets apart."""
    path = Path(os.path.normpath(path))
    return f"{path.parent.name}-{path.name}" if split_name(path.name) else path.name or "data"
