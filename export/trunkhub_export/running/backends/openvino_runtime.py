"""Running an ONNX file on the CPU with OpenVINO, which is optional. Nothing here imports torch."""

import functools
import sys
import threading
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.errors import InputError, TrunkhubError, as_option
from trunkhub.core.hardware import compute_threads
from trunkhub.formats.exports import KEYS
from trunkhub_export.arrays import Floats
from trunkhub_export.metadata import decode_info
from trunkhub_export.running.backends.base import FileBackend

_TELEMETRY = "openvino_telemetry"
LARGE_IMAGE = 3 * 128 * 128
"""From so many values up, a graph that is compiled for exactly one image is fastest."""


@functools.cache
def openvino_core() -> Any:
    """Import OpenVINO, hiding the package through which the import would report to its makers."""
    is_hidden_here = _TELEMETRY not in sys.modules
    sys.modules.setdefault(_TELEMETRY, None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise InputError(
            "this needs OpenVINO, which is missing; run: pip install openvino"
        ) from error
    finally:
        if is_hidden_here:
            del sys.modules[_TELEMETRY]
    return openvino.Core()


def has_bf16() -> bool:
    """Tell whether OpenVINO is installed, and computes in bfloat16 on this CPU."""
    try:
        return "BF16" in openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    except InputError:
        return False


def require_openvino(*, bf16: bool) -> None:
    openvino_core()
    if bf16 and not has_bf16():
        option = as_option("precision", "bf16")
        raise InputError(f"OpenVINO finds no bfloat16 in this CPU; drop {option}")


class OpenVinoBackend(FileBackend):
    runtime = "openvino"
    provider = "CPU"

    def __init__(self, path: Path, *, bf16: bool) -> None:
        require_openvino(bf16=bf16)
        try:
            self._model = openvino_core().read_model(path)
        except RuntimeError as error:
            raise _unsupported(path, error) from error
        self.path = path
        self.bf16 = bf16
        self.metadata = {
            key: self._model.get_rt_info(["framework", key]).astype(str)
            for key in KEYS
            if self._model.has_rt_info(["framework", key])
        }

        info = decode_info(self.metadata, path)
        has_one_size = not (info.options.preprocess or info.options.dynamic_size)
        operations = {operation.get_type_name() for operation in self._model.get_ops()}
        if not has_one_size and "Interpolate" in operations:
            raise InputError(
                f"OpenVINO would resize without antialiasing inside {path.name}; export the model "
                f"without {as_option('preprocess')} and {as_option('dynamic_size')}"
            )
        image_shape = info.preprocessing.input_size
        self._one_by_one = has_one_size and prod(image_shape) >= LARGE_IMAGE
        if self._one_by_one:
            self._model.reshape([1, *image_shape])
        self._output_names = list(info.outputs)
        self._compiled: dict[int, Any] = {}  # by the number of streams
        self._lock = threading.Lock()

    def _compile(self, streams: int) -> Any:
        """Return the graph that runs so many inputs at once, sharing out the cores."""
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self.bf16 else "f32",
            "INFERENCE_NUM_THREADS": compute_threads(),
            "NUM_STREAMS": streams,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # the decoders share the cores
        }
        with self._lock:
            if streams not in self._compiled:
                try:
                    compiled = openvino_core().compile_model(self._model, "CPU", settings)
                except RuntimeError as error:
                    raise _unsupported(self.path, error) from error
                self._compiled[streams] = compiled
            return self._compiled[streams]

    def run(self, batch: NDArray[Any]) -> list[Floats]:
        threads = compute_threads()
        compiled = self._compile(threads if len(batch) >= threads else 1)
        count = len(batch) if self._one_by_one else min(len(batch), threads)
        requests = [compiled.create_infer_request() for _ in range(count)]
        try:
            for request, part in zip(requests, np.array_split(batch, count), strict=True):
                request.start_async([np.ascontiguousarray(part)])
            for request in requests:
                request.wait()
        except RuntimeError as error:
            raise TrunkhubError(
                f"OpenVINO failed on a batch of shape {batch.shape}: {_cause(error)}"
            ) from error
        return [
            np.concatenate([request.get_tensor(name).data for request in requests])
            for name in self._output_names
        ]


def _unsupported(path: Path, error: Exception) -> InputError:
    remedy = f"use {as_option('runtime', 'onnx')}"
    return InputError(f"OpenVINO cannot load {path.name}: {_cause(error)}; {remedy}")


def _cause(error: Exception) -> str:
    """Drop the lines that name OpenVINO's own source files."""
    lines = [line for line in str(error).splitlines() if line.strip() and " src/" not in line]
    return (lines or ["no reason is given"])[0].strip(" .")
