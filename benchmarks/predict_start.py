"""The time of `predict` on one photo, start-up included.

Give --python the interpreter of an environment that has `trunkhub-runtime`.
"""

import subprocess
import sys
from functools import partial

from benchmarks.common.report import Report
from benchmarks.common.timer import race
from benchmarks.peers.service import BARE_SCRIPT

PEER = "A bare ONNX Runtime script."
TARGET = "At most 1.5 times the script's time."


def measure(
    report: Report, model: str, photo: str, python: str = sys.executable, rounds: int = 15
) -> None:
    commands = {
        "script": [python, "-c", BARE_SCRIPT, model, photo],
        "predict": [python, "-m", "trunkhub_cli", "predict", model, photo],
    }
    jobs = {name: partial(subprocess.check_output, words) for name, words in commands.items()}
    seconds = race(jobs, rounds)
    ratio = seconds["predict"] / seconds["script"]
    report.add(
        {"Bare script, s": seconds["script"], "`predict`, s": seconds["predict"], "Ratio": ratio}
    )
    report.check("time", ratio <= 1.5)
