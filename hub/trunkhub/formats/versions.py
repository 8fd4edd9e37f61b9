"""Reading JSON records and checking their format numbers."""

import hashlib
import json
from pathlib import Path
from typing import Any

from trunkhub.core.errors import InputError, first_line


def check_format(version: object, newest: int, what: str) -> None:
    """Refuse a record, named by `what`, whose format number this version cannot read."""
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise InputError(f"{what} has no valid format number (found {version!r})")
    if version > newest:
        raise InputError(
            f"{what} has format {version}, but this trunkhub reads up to {newest}; upgrade trunkhub"
        )


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as JSON: {first_line(error)}") from error
    if not isinstance(record, dict):
        raise InputError(f"{path} should hold a JSON object, not a {type(record).__name__}")
    return record


def hash_of(value: Any) -> str:
    """Return the SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
