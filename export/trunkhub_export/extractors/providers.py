"""Opening an ONNX Runtime session on the device that was asked for, or saying why not."""

import contextlib
import ctypes
import functools
import io
import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime as ort

from trunkhub.console import log
from trunkhub.errors import InputError, first_line
from trunkhub.hardware import Device, usable_cores

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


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


def open_session(
    model: Path | bytes, device: Device = "cpu", *, gpu: int = 0, tensorrt: bool = False
) -> ort.InferenceSession:
    """Open a session. Only `auto` may settle for the CPU, and it warns if a GPU goes unused."""
    if tensorrt or device == "cuda" or (device == "auto" and count_gpus()):
        try:
            return _gpu_session(model, gpu, tensorrt)
        except _NoProviderError as error:
            if tensorrt or device == "cuda":
                wanted, remedy = ("TensorRT", "drop it") if tensorrt else ("'cuda'", "use 'cpu'")
                raise InputError(
                    f"{wanted} was asked for, but {error}; {remedy}, or see 'trunkhub doctor'"
                ) from None
            log.warning("running on the CPU, because %s; see 'trunkhub doctor'", error)
    return _session(model, [CPU])


class _NoProviderError(Exception):
    """A GPU provider cannot start. The message completes a sentence."""


def _gpu_session(model: Path | bytes, gpu: int, tensorrt: bool) -> ort.InferenceSession:
    wanted = TENSORRT if tensorrt else CUDA
    if not count_gpus():
        raise _NoProviderError("no CUDA driver with a GPU was found")
    if wanted not in ort.get_available_providers():
        raise _NoProviderError(runtime_clash() or f"this ONNX Runtime has no {wanted}")
    _preload_libraries()
    # TF32 is off so that features agree between devices. An exhaustive search for convolution
    # algorithms would be repeated for every new batch size.
    cuda = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    providers: list[Any] = [(CUDA, cuda), CPU]
    if tensorrt:
        providers.insert(0, (TENSORRT, {"device_id": gpu}))
    try:
        session = _session(model, providers)
    except RuntimeError as error:  # faults of the file have exception types of their own
        raise _NoProviderError(f"{wanted} did not start ({first_line(error)})") from error
    if session.get_providers()[0] != wanted:  # the runtime drops to the next one without raising
        raise _NoProviderError(f"{wanted} did not start, most often for want of its libraries")
    return session


def _session(model: Path | bytes, providers: list[Any]) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # The runtime's own count ignores a scheduler's limits, and pins threads to forbidden cores.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() or usable_cores() < (os.cpu_count() or 1):
        options.intra_op_num_threads = int(limit) if limit.isdecimal() else usable_cores()
    # Threads that spin between runs would take the cores from the decoders.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    source = model if isinstance(model, bytes) else str(model)
    return ort.InferenceSession(source, options, providers, enable_fallback=False)


@functools.cache
def _preload_libraries() -> None:
    """Load the CUDA and cuDNN libraries that pip installed, which are on no search path."""
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
    for line in complaints.getvalue().splitlines():
        log.info("ONNX Runtime: %s", line)
