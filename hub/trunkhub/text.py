"""Keeping the control characters in users' names from the terminal."""

import re


def printable(text: str) -> str:
    """Replace the characters of a user's name that a terminal would take as commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def escaped(text: str) -> str:
    """Like `printable`, for whole lines of output. Its escapes leave JSON's meaning as it is."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)
