"""Turning a file's bytes into text."""

import json
from pathlib import Path

from trunkhub.core.errors import InputError, first_line
from trunkhub.data.sources.options import UnclearDataError

_CODE_PAGES = {
    "::encoding=cp1252": "reads it as Excel saves CSV in Western Europe and the Americas",
    "::encoding=NAME": "reads it in another encoding, such as cp1251, gbk or shift_jis",
}


def read_text(file: Path, encoding: str | None = None) -> str:
    """Read a file in Unicode or in the given encoding, and normalise its line endings."""
    try:
        contents = file.read_bytes()
        # json's function tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark.
        text = contents.decode(encoding or json.detect_encoding(contents))
    except OSError as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from error
    except UnicodeError:
        problem = (
            f"{file} is not {encoding or 'Unicode'} text; save it in UTF-8 or name its encoding"
        )
        raise UnclearDataError(problem, _CODE_PAGES) from None
    text = text.removeprefix("\ufeff").rstrip("\x1a")  # the second ends a file from DOS
    return text.replace("\r\n", "\n").replace("\r", "\n")
