"""Running an ONNX file. Nothing here imports torch."""

import copy
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.hardware import GPU, Device, compute_threads
from trunkhub.formats.exports import damaged
from trunkhub_export.arrays import Floats
from trunkhub_export.running.backends.providers import TENSORRT, open_session, open_single_threaded
from trunkhub_export.running.backends.tensorrt import LARGEST_BATCH
from trunkhub_export.running.extractor import FileExtractor

_IMAGES_PER_THREAD = 8  # below this, sharing each image among the cores answers sooner


class OnnxExtractor(FileExtractor):
    runtime = "onnx"

    def __init__(
        self, path: Path, folder: Path | None, device: Device, gpu: int = 0, tensorrt: bool = False
    ) -> None:
        try:
            self._session = open_session(path, device, gpu=gpu, tensorrt=tensorrt)
        except InputError:
            raise
        except Exception as error:  # the runtime's exceptions share no narrower base
            raise damaged(path, _cause(error)) from error
        super().__init__(path, self._session.get_modelmeta().custom_metadata_map, folder)
        self.provider = self._session.get_providers()[0]
        self._device = ("cpu", 0) if self.on_cpu else (GPU, gpu)
        self._input = self._session.get_inputs()[0].name

    @property
    def variant(self) -> str:
        # TensorRT picks its own kernels and precisions.
        return super().variant + "+tensorrt" * (self.provider == TENSORRT)

    def single_threaded(self, count: int) -> "OnnxExtractor | None":
        # Cores that each take their own images never wait for one another or for a decoder.
        threads = compute_threads()
        if not self.on_cpu or threads == 1 or count < _IMAGES_PER_THREAD * threads:
            return None
        if (session := self._solo_session) is None:
            return None
        twin = copy.copy(self)
        twin._session = session
        return twin

    @cached_property
    def _solo_session(self) -> ort.InferenceSession | None:
        """A second session on the file, unless that has been removed or replaced meanwhile."""
        with suppress(Exception):
            session = open_single_threaded(self.path)
            if session.get_modelmeta().custom_metadata_map == self._entries:
                return session
        return None

    def _forward(self, batch: NDArray[Any]) -> list[Floats]:
        if self.provider == TENSORRT and len(batch) > LARGEST_BATCH:
            parts = np.split(batch, range(LARGEST_BATCH, len(batch), LARGEST_BATCH))
            return [np.concatenate(one) for one in zip(*map(self._forward, parts), strict=True)]
        # A bound buffer is read without regard to its strides.
        pixels = ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(batch), *self._device)
        binding = self._session.io_binding()  # one for each call, so that threads may share us
        binding.bind_ortvalue_input(self._input, pixels)
        for name in self._info.outputs:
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
    return first_line(error).rpartition(" : ")[2].rpartition(" failed:")[2].strip(" .")
