"""What an `Extractor` asks of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trunkhub_export.arrays import Floats

BATCH_SIZE = 64
"""The most images in one forward pass, unless the caller says otherwise."""


class Backend(ABC):
    """Runs one network on batches that are ready for it. Threads may share it."""

    runtime: str
    """`eager`, `onnx`, `openvino`, `torchscript` or `pt2`."""
    provider: str
    """What really computes: an ONNX Runtime provider, or a PyTorch device."""
    bf16: bool = False
    """Whether what the network has in float32 is computed in bfloat16."""
    tensorrt: bool = False

    @property
    def on_cpu(self) -> bool:
        return self.provider.lower().startswith("cpu")

    @abstractmethod
    def run(self, batch: NDArray[Any]) -> list[Floats]:
        """Compute every output of the network, in order."""

    def single_threaded(self) -> "Backend | None":
        """Return a backend that computes on the calling thread alone, if the runtime has one."""
        return None


class FileBackend(Backend):
    """A backend that runs an exported file."""

    path: Path
    metadata: Mapping[str, str]
    """The strings in which the file described itself when it was loaded."""
