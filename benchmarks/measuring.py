"""The time and the peak memory of a Python process."""

import os
import subprocess
import sys
import time


def timed(name: str, *arguments: object) -> float:
    """Run Python with these arguments, print what that took, and return the seconds."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{name} failed with the wait status {status}")
    print(f"{name}: {seconds:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB", flush=True)
    return seconds
