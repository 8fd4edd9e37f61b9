"""The time of `trunkhub --help`."""

import subprocess
import sys
from functools import partial

from benchmarks.common.report import Report
from benchmarks.common.timer import race

PEER = "Importing Typer alone."
TARGET = "Under half a second."


def measure(report: Report, rounds: int = 9) -> None:
    commands = {
        "`trunkhub --help`, s": [sys.executable, "-m", "trunkhub_cli", "--help"],
        "Importing Typer, s": [sys.executable, "-c", "import typer"],
    }
    jobs = {name: partial(subprocess.check_output, words) for name, words in commands.items()}
    seconds = race(jobs, rounds)
    report.add(seconds)
    report.check("time", seconds["`trunkhub --help`, s"] < 0.5)
