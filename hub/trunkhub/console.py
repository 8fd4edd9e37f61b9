"""Progress bars and log lines. Both go to standard error, which leaves the output for results."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("trunkhub")
_console = Console(stderr=True, highlight=False, markup=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    """Prints above a running progress bar instead of through it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _console.print(prefix + record.getMessage(), soft_wrap=True)


def show_logs(level: int = logging.INFO) -> None:
    """Print trunkhub's log from `level` up."""
    log.handlers[:] = [_ConsoleHandler()]
    log.setLevel(level)
    log.propagate = False


@contextmanager
def muted(mute: bool = True) -> Iterator[None]:
    """Drop the log, where another process says the same."""
    before, log.disabled = log.disabled, log.disabled or mute
    try:
        yield
    finally:
        log.disabled = before


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str | None = None) -> None: ...


@contextmanager
def progress(label: str, total: int, *, done: int = 0, show: bool = True) -> Iterator[Advance]:
    """Draw a progress bar, if standard error is a terminal, and yield the call that moves it."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (show and _console.is_terminal) or log.disabled,
    )
    task = bar.add_task(label, total=total, completed=done, note="")

    def advance(count: int = 1, note: str | None = None) -> None:
        bar.advance(task, count)
        if note is not None:
            bar.update(task, note=note)

    with bar:
        yield advance
