"""Opening an ONNX Runtime session on the device that was asked for, or saying why not."""

import contextlib
import functools
import io
import os
from pathlib import Path
from typing import Any

import onnxruntime as ort

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.hardware import GPU, MPS, Device, compute_threads, count_gpus
from trunkhub_export.installation import runtime_clash
from trunkhub_export.running.backends import tensorrt as trt

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


def open_session(
    model: Path | bytes, device: Device = "cpu", *, gpu: int = 0, tensorrt: bool = False
) -> ort.InferenceSession:
    """Open a session. Only `auto` and `mps` may settle for the CPU, warning of an unused GPU."""
    if device == MPS:
        log.warning("ONNX Runtime cannot use 'mps', so the ONNX file runs on the CPU")
    needs_gpu = tensorrt or device == GPU
    if needs_gpu or (device == "auto" and count_gpus()):
        try:
            return open_provider(model, TENSORRT if tensorrt else CUDA, gpu)
        except _NoProviderError as error:
            if needs_gpu:
                wanted = "TensorRT" if tensorrt else "'cuda'"
                remedy = "drop it" if tensorrt else "use 'cpu'"
                raise InputError(
                    f"{wanted} was asked for, but {error}; {remedy}, or see 'trunkhub doctor'"
                ) from None
            log.warning("running on the CPU, because %s; see 'trunkhub doctor'", error)
    return _session(model, [CPU])


def open_single_threaded(model: Path) -> ort.InferenceSession:
    """Open a CPU session that computes on the calling thread. Many may call it at once."""
    return _session(model, [CPU], threads=1)


class _NoProviderError(Exception):
    """A GPU provider cannot start. The message completes a sentence."""


def open_provider(model: Path | bytes, wanted: str, gpu: int = 0) -> ort.InferenceSession:
    """Open a session that runs on exactly this provider."""
    if wanted == CPU:
        return _session(model, [CPU])
    if not count_gpus():
        raise _NoProviderError("no CUDA driver with a GPU was found")
    if not 0 <= gpu < count_gpus():
        raise _NoProviderError(f"there is no GPU {gpu}")
    if wanted not in ort.get_available_providers():
        raise _NoProviderError(runtime_clash() or f"this ONNX Runtime has no {wanted}")
    preload_libraries()
    # TF32 is off so that features agree between devices. An exhaustive search for convolution
    # algorithms would be repeated for every new batch size.
    cuda = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    providers: list[Any] = [(CUDA, cuda), CPU]
    try:
        if wanted == TENSORRT:
            session = trt.open_engine(
                model, gpu, lambda options: _session(model, [(TENSORRT, options), *providers])
            )
        else:
            session = _session(model, providers)
    except Exception as error:  # the runtime's exceptions share no narrower base
        _session(model, [CPU])  # raises if the fault is the file's
        raise _NoProviderError(f"{wanted} did not start ({first_line(error)})") from error
    if session.get_providers()[0] != wanted:  # the runtime drops to the next one without raising
        raise _NoProviderError(f"{wanted} did not start, most often for want of its libraries")
    return session


def _session(
    model: Path | bytes, providers: list[Any], threads: int | None = None
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # The runtime's own count ignores a scheduler's limits, and pins threads to forbidden cores.
    if threads or compute_threads() < (os.cpu_count() or 1):
        options.intra_op_num_threads = threads or compute_threads()
    # Threads that spin between runs would take the cores from the decoders.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Smaller pieces of work, taken as threads come free, so that a busy core holds up no other.
    options.add_session_config_entry("session.dynamic_block_base", "4")
    source = model if isinstance(model, bytes) else str(model)
    return ort.InferenceSession(source, options, providers, enable_fallback=False)


@functools.cache
def preload_libraries() -> None:
    """Load the CUDA and cuDNN libraries that pip installed, which are on no search path."""
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
    for line in complaints.getvalue().splitlines():
        log.info("ONNX Runtime: %s", line)
