"""The errors that trunkhub raises on purpose, and helpers for wording them."""

import difflib
from collections.abc import Iterable


class TrunkhubError(Exception):
    """A failure whose message says all that a user needs. The CLI prints it and exits with 1."""


class InputError(TrunkhubError, ValueError):
    """A file, name or option that the caller has to correct. The CLI exits with 2."""


class LostRankError(TrunkhubError):
    """Another process of a distributed job is gone. Its own failure is the cause."""


def suggest(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Return a remedy for a wrong name: the nearest choice, else `otherwise`, else all choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    for nearest in difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7):
        return f"did you mean {by_lower_case[nearest]!r}?"
    return otherwise or f"choose from {', '.join(by_lower_case.values())}"


def first_line(error: BaseException) -> str:
    """Summarise another library's exception in one line."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return next(iter(text.strip().splitlines()), type(error).__name__)


def describe_os_error(error: OSError) -> str:
    """Word a failure such as a full disk, to which a traceback would add nothing."""
    return f"{error.filename}: {first_line(error)}" if error.filename else first_line(error)
