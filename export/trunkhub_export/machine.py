"""Facts about this machine that need neither PyTorch nor ONNX Runtime to be importable."""

import ctypes
import os
import sys
from importlib import metadata

from trunkhub.hardware import usable_cores


def compute_threads() -> int:
    """Count the threads to compute on: `OMP_NUM_THREADS`, as for PyTorch, else the usable cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) else usable_cores()


def count_gpus() -> int:
    """Ask the CUDA driver itself, which needs no torch and honours `CUDA_VISIBLE_DEVICES`."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def runtime_clash() -> str | None:
    """Describe the fault, if both of ONNX Runtime's distributions are installed."""
    if installed_version("onnxruntime") and installed_version("onnxruntime-gpu"):
        return (
            "onnxruntime and onnxruntime-gpu are both installed and overwrite each other's files; "
            "run 'pip uninstall onnxruntime onnxruntime-gpu', then 'pip install onnxruntime-gpu'"
        )
    return None
