"""Finding the source that a DATA string names, and telling its kind."""

from pathlib import Path

from trunkhub.data.listing import Listing
from trunkhub.data.sources.folders import list_folder
from trunkhub.data.sources.parquet import find_parquet_files, list_parquet
from trunkhub.errors import InputError

_FORMS = "DATA is an image folder, a Parquet file or folder, or 'sample'"


def locate(source: str, label: str | None) -> tuple[Listing, str, str]:
    """Return a source's rows, a name fit to publish, and the source as any process finds it."""
    if source == "sample":
        return _list(Path(__file__).parents[1] / "sample"), source, source
    if not source.strip():
        raise InputError(f"the data path is empty; {_FORMS}")
    path = Path(source).expanduser().absolute()
    return _list(path), path.stem if path.is_file() else path.resolve().name, str(path)


def _list(path: Path) -> Listing:
    if not path.exists():
        raise InputError(f"no such data: {path} does not exist; {_FORMS}")
    if files := find_parquet_files(path):
        return list_parquet(path, files)
    if path.is_file():
        raise InputError(f"cannot read {path} as a data set; {_FORMS}")
    return list_folder(path)
