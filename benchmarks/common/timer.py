"""The one timer: of a call, of rivals that take turns, and of a whole process."""

import gc
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Clock = Callable[[], float]

cpu_clock: Clock = time.process_time
"""For work on one thread, which other programs then barely change."""

# The peak that the kernel reports to a parent includes the parent's own memory.
_REPORT_MEMORY = """
import atexit, shutil, sys
atexit.register(shutil.copyfile, "/proc/self/status", sys.argv.pop(1))
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the resident memory."""


def wall_clock() -> float:
    """Read the time once a GPU, if one is in use, has finished its queue."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(job: Callable[[], T], clock: Clock = wall_clock) -> tuple[T, float]:
    """Return what a job returns, and its seconds."""
    began = clock()
    outcome = job()
    return outcome, clock() - began


def race(
    jobs: Mapping[str, Callable[[], object]],
    rounds: int,
    *,
    warm_up: bool = True,
    pause: float = 0,
    clock: Clock = wall_clock,
) -> dict[str, float]:
    """Return each job's median seconds.

    The jobs take turns, in an order that reverses every round, so that a drift in the machine's
    speed hits all alike. `pause` lets the threads of the job before stop spinning.
    """
    if warm_up:
        for job in jobs.values():
            job()
    gc.collect()
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds):
        for name in reversed(jobs) if turn % 2 else jobs:
            time.sleep(pause)
            seconds[name].append(timed(jobs[name], clock)[1])
    return {name: statistics.median(times) for name, times in seconds.items()}


def run_python(code: str, *arguments: object) -> Usage:
    """Run code in a new process, on Linux."""
    with tempfile.NamedTemporaryFile() as status:
        command = [sys.executable, "-c", _REPORT_MEMORY + code, status.name, *map(str, arguments)]
        _, seconds = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
        return Usage(seconds, megabytes("VmHWM", Path(status.name)))


def run_trunkhub(*arguments: object) -> Usage:
    return run_python("from trunkhub_cli.app import main; main()", *arguments)


def megabytes(field: str = "VmRSS", status: Path = Path("/proc/self/status")) -> float:
    """Read a process's resident memory, or with `VmHWM` its peak."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", status.read_text())
    return int(kibibytes) * 1024 / 1e6
