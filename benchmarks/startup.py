"""How long `trunkhub --help` takes. Target: under half a second.

python benchmarks/startup.py
"""

import subprocess
import sys
import timeit
from statistics import median

if __name__ == "__main__":
    command = [sys.executable, "-m", "trunkhub_cli", "--help"]
    runs = timeit.repeat(lambda: subprocess.run(command, capture_output=True, check=True), number=1)
    print(f"trunkhub --help: {median(runs):.2f} s")
