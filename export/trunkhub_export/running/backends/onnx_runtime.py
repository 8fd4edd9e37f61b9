"""Running an ONNX file with ONNX Runtime. Nothing here imports torch."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.hardware import GPU, Device
from trunkhub.formats.exports import damaged
from trunkhub_export.arrays import Floats, blocks
from trunkhub_export.running.backends.base import FileBackend
from trunkhub_export.running.backends.providers import TENSORRT, open_session, open_single_threaded
from trunkhub_export.running.backends.tensorrt import LARGEST_BATCH


def open_onnx(path: Path, device: Device, gpu: int = 0, tensorrt: bool = False) -> "OnnxBackend":
    try:
        session = open_session(path, device, gpu=gpu, tensorrt=tensorrt)
    except InputError:
        raise
    except Exception as error:  # the runtime's exceptions share no narrower base
        raise damaged(path, _cause(error)) from error
    return OnnxBackend(path, session, gpu)


class OnnxBackend(FileBackend):
    runtime = "onnx"

    def __init__(self, path: Path, session: ort.InferenceSession, gpu: int = 0) -> None:
        self.path = path
        self.metadata = session.get_modelmeta().custom_metadata_map
        self.provider = session.get_providers()[0]
        self.tensorrt = self.provider == TENSORRT
        self._session = session
        self._device = ("cpu", 0) if self.on_cpu else (GPU, gpu)
        self._input_names = [each.name for each in session.get_inputs()]
        self._output_names = [each.name for each in session.get_outputs()]

    def run(self, batch: NDArray[Any]) -> list[Floats]:
        if not self.tensorrt or len(batch) <= LARGEST_BATCH:
            return self._run_whole(batch)
        parts = [self._run_whole(batch[part]) for part in blocks(len(batch), LARGEST_BATCH)]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def single_threaded(self) -> "OnnxBackend | None":
        return self._single_threaded

    @cached_property
    def _single_threaded(self) -> "OnnxBackend | None":
        """A second session on the file, unless that has been removed or replaced meanwhile."""
        try:
            backend = OnnxBackend(self.path, open_single_threaded(self.path))
        except Exception:
            return None
        return backend if backend.metadata == self.metadata else None

    def _run_whole(self, batch: NDArray[Any]) -> list[Floats]:
        # A bound buffer is read without regard to its strides.
        pixels = ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(batch), *self._device)
        binding = self._session.io_binding()  # one for each call, as threads share the session
        binding.bind_ortvalue_input(self._input_names[0], pixels)
        for name in self._output_names:
            binding.bind_output(name, *self._device)
        binding.synchronize_inputs()
        try:
            self._session.run_with_iobinding(binding)
        except Exception as error:
            raise TrunkhubError(
                f"ONNX Runtime failed on a batch of shape {batch.shape}: {_cause(error)}"
            ) from error
        binding.synchronize_outputs()
        return binding.copy_outputs_to_cpu()


def _cause(error: Exception) -> str:
    """Drop the runtime's error codes and the path that it repeats."""
    without_codes = first_line(error).rpartition(" : ")[2]
    without_path = without_codes.rpartition(" failed:")[2]
    return without_path.strip(" .")
