"""The errors that trunkhub raises on purpose, and helpers for wording them."""

import difflib
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# It is in the environment so that the processes which a command starts word their errors alike.
_ON_COMMAND_LINE = "_TRUNKHUB_ON_COMMAND_LINE"


class TrunkhubError(Exception):
    """A failure whose message says all that a user needs. The CLI prints it and exits with 1."""


class InputError(TrunkhubError, ValueError):
    """A file, name or option that the caller has to correct. The CLI exits with 2."""


class LostRankError(TrunkhubError):
    """Another process of a distributed job is gone. Its own failure is the cause."""


def as_option(keyword: str, value: object = None, *, flag: str | None = None) -> str:
    """Spell an option for a message, as the caller would type it.

    | Call | On the command line | In Python |
    |---|---|---|
    | `as_option("image_size")` | `--image-size` | the keyword in backticks |
    | `as_option("device", "cpu")` | `--device cpu` | `device='cpu'` |
    | `as_option("overwrite", True)` | `--overwrite` | `overwrite=True` |

    `flag` is for a flag that is not named after its keyword. Call this where the message is made,
    and not on import, when the caller is not known yet.
    """
    if _ON_COMMAND_LINE not in os.environ:
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = flag or flag_of(keyword)
    if value is None or value is True:
        return flag
    return f"{flag} {shlex.quote(str(value))}"


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


@contextmanager
def on_command_line() -> Iterator[None]:
    """Make `as_option` spell flags while a command runs."""
    os.environ[_ON_COMMAND_LINE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_ON_COMMAND_LINE, None)


def suggest(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Return a remedy for a wrong name: the nearest choice, else `otherwise`, else all choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    if matches:
        return f"did you mean {by_lower_case[matches[0]]!r}?"
    return otherwise or f"choose from {', '.join(by_lower_case.values())}"


def first_line(error: BaseException) -> str:
    """Summarise another library's exception in one line."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    lines = text.strip().splitlines()
    return lines[0] if lines else type(error).__name__


def describe_os_error(error: OSError) -> str:
    """Word a failure such as a full disk, to which a traceback would add nothing."""
    return f"{error.filename}: {first_line(error)}" if error.filename else first_line(error)
