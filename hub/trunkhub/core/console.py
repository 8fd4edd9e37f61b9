"""Progress bars and log lines. Both go to standard error, which leaves the output for results."""

import functools
import html
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from trunkhub.core.text import escaped

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, Task

SECONDS_BETWEEN_LINES = 20.0

log = logging.getLogger("trunkhub")


@functools.cache
def _console() -> "Console":
    from rich.console import Console  # slow to import, and a quick command prints no log

    return Console(stderr=True, highlight=False, markup=False, emoji=False, force_jupyter=False)


class _ConsoleHandler(logging.Handler):
    """Prints above a running progress bar instead of through it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _console().print(prefix + escaped(record.getMessage()), soft_wrap=True)


def show_logs(level: int = logging.INFO) -> None:
    """Print trunkhub's log from `level` up."""
    log.handlers[:] = [_ConsoleHandler()]
    log.setLevel(level)
    log.propagate = False


@contextmanager
def logs_shown() -> Iterator[None]:
    """Print the log during long work, unless the caller has set up logging."""
    if log.hasHandlers() or log.level:
        yield
        return
    handler = _ConsoleHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


@contextmanager
def muted(mute: bool = True) -> Iterator[None]:
    """Silence the log, as in the ranks that would repeat rank 0's lines."""
    before = log.disabled
    log.disabled = log.disabled or mute
    try:
        yield
    finally:
        log.disabled = before


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str | None = None) -> None: ...


@functools.cache
def _bars() -> "Progress":
    from rich import progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=_console(),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=600,
    )


@contextmanager
def progress(label: str, total: int, *, done: int = 0, show: bool = True) -> Iterator[Advance]:
    """Show progress with the time left, and yield the call that moves it.

    A terminal or a notebook gets a bar. Anything else gets a line of the log now and then.
    """
    bars = _bars()
    task_id = bars.add_task(
        label, total=total, completed=done, note="", visible=show and not log.disabled
    )
    task = next(each for each in bars.tasks if each.id == task_id)

    def advance(count: int = 1, note: str | None = None) -> None:
        bars.update(task_id, advance=count, note=task.fields["note"] if note is None else note)

    with ExitStack() as stack:
        stack.callback(bars.remove_task, task_id)
        if show and not log.disabled:
            stack.enter_context(logs_shown())
            if _in_notebook():
                _repeat_in_background(stack, _notebook_bar(stack, task), 0.5)
            elif not _console().is_terminal:
                _repeat_in_background(
                    stack, lambda: log.info("%s", _progress_line(task)), SECONDS_BETWEEN_LINES
                )
            elif not bars.live.is_started:  # an inner bar joins the outer one
                stack.enter_context(bars)
        yield advance


def _repeat_in_background(stack: ExitStack, action: Callable[[], None], seconds: float) -> None:
    """Call `action` every so often until `stack` closes. A thread goes on during a long step."""
    finished = threading.Event()

    def run() -> None:
        while not finished.wait(seconds):
            action()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(finished.set)


def _progress_line(task: "Task") -> str:
    left = "" if task.time_remaining is None else f", {timedelta(seconds=task.time_remaining)} left"
    count = f"{task.completed:.0f}/{task.total:.0f}"
    return f"{task.description}: {count}{left}  {task.fields['note']}".strip()


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _notebook_bar(stack: ExitStack, task: "Task") -> Callable[[], None]:
    """Return the call that redraws a bar in the cell's output. It needs no widgets."""
    ipython: Any = sys.modules["IPython"]
    handle = ipython.display.display({"text/html": ""}, raw=True, display_id=True)
    stack.callback(handle.update, {"text/html": ""}, raw=True)

    def redraw() -> None:
        bar = f'<progress value="{task.completed}" max="{task.total}"></progress>'
        handle.update({"text/html": f"{bar} {html.escape(_progress_line(task))}"}, raw=True)

    return redraw
