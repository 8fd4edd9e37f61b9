"""Where a result's images and features lie on this machine.

A result is published, so it holds no path. The cache keeps that link, for the report's pictures.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from trunkhub import Result
from trunkhub.data.splits import HELD_OUT_SHARE
from trunkhub.files import cache_dir, write_text

FORMAT = 1


class Origin(BaseModel):
    data: str
    extractor_key: str
    hold_out: float = HELD_OUT_SHARE


def remember(result: Result, origin: Origin) -> None:
    write_text(_path(result), origin.model_dump_json())


def recall(result: Result) -> Origin | None:
    try:
        return Origin.model_validate_json(_path(result).read_bytes())
    except (OSError, ValidationError):
        return None


def _path(result: Result) -> Path:
    return cache_dir() / "origins" / f"v{FORMAT}" / f"{result.key}.json"
