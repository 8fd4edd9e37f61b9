"""Where entries come from: the package, and the files and namespaces in `$TRUNKHUB_CATALOG`."""

import os
from functools import cache
from pathlib import Path

from trunkhub.catalog.entries import Entry, Score, read_entries
from trunkhub.catalog.folders import describe_folder
from trunkhub.catalog.namespaces import namespace_entries
from trunkhub.formats.model_folder import CONFIG
from trunkhub.formats.versions import read_json

VARIABLE = "TRUNKHUB_CATALOG"
BUNDLED = Path(__file__).parent / "bundled"
RESULTS = Path(__file__).parent / "results.json"
"""What tools/measure_catalog.py measured on the entries whose weights are on the Hub."""
_BUILT_IN = Path(__file__).parent / "models.yaml"


def load_catalog(*, refresh: bool = False) -> dict[str, Entry]:
    """Return every entry by name. Of two with one name, the later source's counts.

    Hub namespaces are read from the cache unless `refresh` is set.
    """
    entries = list(built_in_entries())
    sources = [source.strip() for source in os.environ.get(VARIABLE, "").split(",")]
    for source in filter(None, sources):
        scheme, _, owner = source.partition(":")
        if scheme == "hf-hub":
            entries += namespace_entries(owner, refresh=refresh)
        else:
            entries += _file_entries(Path(source).expanduser())
    return {entry.name: entry for entry in entries}


@cache
def built_in_entries() -> tuple[Entry, ...]:
    """Return the entries that ship with trunkhub."""
    folders = sorted(config.parent for config in BUNDLED.glob(f"[!.]*/{CONFIG}"))
    measured = read_json(RESULTS)["models"]
    listed = []
    for entry in _file_entries(_BUILT_IN):
        results = tuple(Score(**fields) for fields in measured.get(entry.name, ()))
        listed.append(entry.model_copy(update={"results": results}))
    return (*listed, *map(describe_folder, folders))


def _file_entries(path: Path) -> list[Entry]:
    entries = []
    for entry in read_entries(path):
        if entry.weights and not entry.weights.startswith("hf-hub:"):
            folder = path.absolute().parent / Path(entry.weights).expanduser()
            entry = entry.model_copy(update={"weights": str(folder)})
        entries.append(entry)
    return entries
