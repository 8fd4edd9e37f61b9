"""`python -m tests.standin SCRIPT [ARGUMENT ...]` runs a script on the stand-in GPU."""

import runpy
import sys
from pathlib import Path

from tests.standin.device import torch_gpu
from tests.standin.runtime import gpu_providers

del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
with torch_gpu(), gpu_providers():
    runpy.run_path(sys.argv[0], run_name="__main__")
