"""Running a TorchScript or `torch.export` file, and any PyTorch module on an array."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunkhub.core.errors import TrunkhubError, first_line
from trunkhub.core.hardware import Device, resolve_device, without_tf32
from trunkhub.formats.exports import damaged, read_metadata
from trunkhub_export.arrays import Floats
from trunkhub_export.metadata import decode_info, format_of
from trunkhub_export.running.backends.base import FileBackend


class ProgramBackend(FileBackend):
    def __init__(self, path: Path, device: Device, gpu: int = 0) -> None:
        # The metadata is checked first, so a pickle that merely shares the suffix is never opened.
        self.metadata = read_metadata(path)
        decode_info(self.metadata, path)
        self.path = path
        self.runtime = format_of(path)
        # A traced program may hold float64 constants, so MPS has to be asked for.
        self._device = resolve_device(device, gpu, mps=False)
        self.provider = str(self._device)
        try:
            with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
                self.program = self._load(stream)
        except (RuntimeError, ValueError, KeyError, AssertionError) as error:
            raise damaged(path, first_line(error)) from error

    def _load(self, stream: Any) -> Callable[[Tensor], Any]:
        if self.runtime == "torchscript":
            return _forbid_tf32(torch.jit.load(stream, map_location=self._device))
        from torch.export.passes import move_to_device_pass

        return move_to_device_pass(torch.export.load(stream), self._device).module()

    def run(self, batch: NDArray[Any]) -> list[Floats]:
        return forward(self.program, batch, self._device)


def _forbid_tf32(program: Any) -> Any:
    """Clear `allow_tf32`, the last argument of each convolution, which release 0.1 left set."""
    for module in program.modules():
        for name in module._c._method_names():
            graph = module._c._get_method(name).graph
            for node in graph.findAllNodes("aten::_convolution"):
                off = graph.insertConstant(False)
                off.node().moveBefore(node)
                node.replaceInput(node.inputsSize() - 1, off)
    return program


def forward(
    module: Callable[[Tensor], Any], batch: NDArray[Any], device: torch.device
) -> list[Floats]:
    """Run a module that returns one tensor or several on an array."""
    images = torch.from_numpy(np.require(batch, requirements=["C", "W"]))
    try:
        with torch.no_grad(), without_tf32(device):
            outputs = module(images.to(device))
    except (RuntimeError, AssertionError) as error:
        # TorchScript puts its own traceback before the cause, even when memory runs out.
        after_traceback = str(error).strip().rpartition("\nRuntimeError: ")[2]
        cause = after_traceback.partition("\n")[0]
        if "out of memory" in cause:
            cause = "out of memory; use a smaller batch size"
        raise TrunkhubError(f"PyTorch failed on a batch of shape {batch.shape}: {cause}") from error
    listed = [outputs] if isinstance(outputs, Tensor) else outputs
    return [output.float().cpu().numpy() for output in listed]
