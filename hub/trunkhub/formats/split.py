"""The split that `fit` used, stored with its model. Like `trained_on`, it is never published."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.formats.arrays import encode_arrays, read_arrays

FORMAT = 1
SPLIT = "split.npz"
REPEAT = "repeat"
"""The side of a held-out image that shows an object of the training split."""
FAULTY = "faulty"
"""The side of an image that `fit` could not use."""


@dataclass(frozen=True)
class StoredSplit:
    """Images are known by their bytes, so renaming or moving them changes nothing."""

    digests: NDArray[np.bytes_]
    """In ascending order, each once."""
    sides: NDArray[np.str_]
    """`train`, `val`, `test`, `REPEAT` or `FAULTY`."""
    groups: NDArray[np.int64]
    draw: str
    """The options that the test split was drawn with; empty if the source states it."""

    def look_up(self, digests: NDArray[np.bytes_]) -> tuple[NDArray[np.str_], NDArray[np.int64]]:
        """Return each image's side and group. An image that is new has the side '' and -1."""
        places = np.searchsorted(self.digests, digests).clip(max=len(self.digests) - 1)
        is_stored = self.digests[places] == digests
        sides = np.where(is_stored, self.sides[places], "")
        return sides, np.where(is_stored, self.groups[places], -1)

    def encode(self) -> bytes:
        return encode_arrays(FORMAT, vars(self))


def read_split(folder: Path) -> StoredSplit | None:
    if not (folder / SPLIT).is_file():
        return None
    arrays = read_arrays(folder / SPLIT, FORMAT, [field.name for field in fields(StoredSplit)])
    return StoredSplit(arrays["digests"], arrays["sides"], arrays["groups"], str(arrays["draw"]))
