"""Where a result's images and features lie on this machine.

A result is published, so it holds no path. The cache keeps that link, for the report's pictures
and to tell which earlier result a new one replaces.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from trunkhub import Result
from trunkhub.core.cache import cache_location, optional_write
from trunkhub.core.files import write_text
from trunkhub.formats.results import stored_results, supersede_result

FORMAT = 1


class DataLocation(BaseModel):
    data: str
    extractor_key: str
    scored: list[int] = []
    """The source's rows that were scored."""
    splits: dict[str, str] = {}
    """The fingerprint of each whole split that it drew on, by source and split name."""


def remember(result: Result, location: DataLocation) -> None:
    with optional_write():
        write_text(_path(result), location.model_dump_json())


def supersede_earlier(result: Result, current: DataLocation, model_folder: Path | None) -> None:
    """Set aside the model's results on images or labels that have since changed.

    Results of the suite and of release 0.1 list no splits, so they go when they are measured again.
    """
    for earlier in stored_results(model_folder, result.identity):
        if earlier.key == result.key:
            continue
        previous = recall(earlier)
        if previous is None:
            continue

        has_changed = any(
            current.splits.get(name, old) != old for name, old in previous.splits.items()
        )
        is_repeated = previous.data == current.data and earlier.question == result.question
        if has_changed or (is_repeated and not previous.splits):
            supersede_result(earlier, model_folder)


def recall(result: Result) -> DataLocation | None:
    try:
        return DataLocation.model_validate_json(_path(result).read_bytes())
    except (OSError, ValidationError):
        return None


def _path(result: Result) -> Path:
    return cache_location("origins", f"v{FORMAT}", f"{result.key}.json")
