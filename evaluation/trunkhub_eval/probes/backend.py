"""One solver for NumPy and PyTorch: it uses only what both libraries spell alike."""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

import scipy.linalg
from numpy.typing import NDArray

Array = Any
"""A NumPy array or a PyTorch tensor, according to the backend."""


@dataclass(frozen=True)
class Backend:
    """Where a solver's arrays live. The default imports no torch."""

    library: Literal["numpy", "torch"] = "numpy"
    device: Literal["cpu", "cuda"] = "cpu"

    @property
    def xp(self) -> Any:
        return importlib.import_module(self.library)

    def put(self, array: NDArray[Any]) -> Array:
        return self.xp.asarray(array, device=self.device)

    def get(self, array: Array) -> NDArray[Any]:
        return array if self.library == "numpy" else array.cpu().numpy()

    def eigenvectors(self, symmetric: Array) -> Array:
        if self.library == "numpy":  # its own would work in float64, and take twice as long
            return scipy.linalg.eigh(symmetric, driver="evd")[1]
        return self.xp.linalg.eigh(symmetric)[1]


NUMPY = Backend()
CUDA = Backend("torch", "cuda")
