"""An array that lies in a temporary file, so that memory does not grow with the images."""

import tempfile
import weakref

import numpy as np
import torch
from torch import Tensor

from trunkhub.core.cache import cache_folder
from trunkhub_export.arrays import Floats, Ints


class RowFile:
    """Rows of float16 values that all have one shape, such as each image's tokens."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=cache_folder("features"))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.row_shape: tuple[int, ...] = ()

    def put(self, rows: Ints, values: Floats) -> None:
        self.row_shape = values.shape[1:]
        for row, value in zip(rows.tolist(), values.astype(np.float16, copy=False), strict=True):
            self._file.seek(row * value.nbytes)
            self._file.write(np.ascontiguousarray(value).data)

    def take(self, rows: Ints, device: torch.device) -> Tensor:
        """Return these rows in float32."""
        values = np.empty((len(rows), *self.row_shape), np.float16)
        for row, value in zip(rows.tolist(), values, strict=True):
            self._file.seek(row * value.nbytes)
            self._file.readinto(value.data)
        return torch.from_numpy(values).to(device).float()
