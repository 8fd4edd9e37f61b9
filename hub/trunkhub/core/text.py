"""Keeping users' names fit for the terminal and for files of text."""

import re

from trunkhub.core.errors import InputError


def printable(text: str) -> str:
    """Replace the characters of a user's name that a terminal would take as commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def escaped(text: str) -> str:
    """Like `printable`, for whole lines of output. Its escapes leave JSON's meaning as it is."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)


def check_utf8(name: str) -> None:
    """Refuse a file's name in another encoding, which no table, page or database could hold."""
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InputError(f"the name {name!r} is not UTF-8; rename it") from None
