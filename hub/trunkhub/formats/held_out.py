"""What a model from `fit` says of images that it was not fitted to. It is never published.

A test image has the final model's output. A training image has the output of the validation fold
that held it out. So `calibrate` and `review` need no training, and no pass through the model.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.errors import InputError
from trunkhub.formats.arrays import encode_arrays, read_arrays

FORMAT = 1
HELD_OUT = "held_out.npz"


@dataclass(frozen=True)
class HeldOut:
    """Each array has a row for each image."""

    digests: NDArray[np.bytes_]
    labels: NDArray[np.int64]
    """Places among the model's classes."""
    objects: NDArray[np.int64]
    roles: NDArray[np.str_]
    """`test`, `validation`, or `frozen` for a training image of a fine-tuned model that only the
    best candidate without fine-tuning has held out."""
    probabilities: NDArray[np.floating]
    """(N, classes)"""
    similarities: NDArray[np.floating]
    """The cosine with the nearest class mean, which the threshold for `known` applies to."""

    def where(self, chosen: NDArray[np.bool_]) -> "HeldOut":
        return HeldOut(**{name: values[chosen] for name, values in vars(self).items()})

    def of_role(self, role: str) -> "HeldOut":
        return self.where(self.roles == role)

    def __len__(self) -> int:
        return len(self.labels)

    def encode(self) -> bytes:
        return encode_arrays(FORMAT, vars(self))


def read_held_out(folder: Path | None, model: str) -> HeldOut:
    if folder is None or not (folder / HELD_OUT).is_file():
        raise InputError(
            f"{model} has no record of its held-out images; name a run folder of 'trunkhub fit', "
            "and if an earlier release made it, repeat that command first"
        )
    names = [field.name for field in fields(HeldOut)]
    return HeldOut(**read_arrays(folder / HELD_OUT, FORMAT, names))
