"""`python -m tests.standin MODULE [ARGUMENT ...]` runs a module on the stand-in GPU."""

import runpy
import sys

from tests.standin.device import torch_gpu
from tests.standin.runtime import gpu_providers

del sys.argv[0]
with torch_gpu(), gpu_providers():
    runpy.run_module(sys.argv[0], run_name="__main__")
