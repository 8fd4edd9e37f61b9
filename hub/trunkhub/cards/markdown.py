"""Filters that keep a user's text as text in Markdown."""

import json
import math
import re

_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|#$")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)]( |$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def one_line(value: object) -> str:
    """Replace line breaks and other unprintable characters with spaces."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(value)).split())


def text(value: object) -> str:
    """Escape a value for a paragraph, a heading or a table cell."""
    escaped = _SPECIAL.sub(r"\\\g<0>", one_line(value).translate(_ENTITIES))
    return _LIST_NUMBER.sub(r"\1\\", escaped)


def shell(command: str) -> str:
    """Fence a command, and indent it if it could pass for one of a card's markers."""
    line = "".join(c if c.isprintable() else " " for c in command)
    if line.startswith("<"):
        line = f" {line}"

    # The fence must be longer than any run of backticks inside it.
    longest_run = max(map(len, re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}sh\n{line}\n{fence}"


def python(value: object) -> str:
    """Write a string, a number or a list of them as a Python literal."""
    if isinstance(value, str) and not value.isascii():
        return repr(value)  # JSON would split some characters into surrogate pairs
    return json.dumps(value)


def number(value: float | None) -> str:
    """Show about as many digits as a measurement has."""
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"
