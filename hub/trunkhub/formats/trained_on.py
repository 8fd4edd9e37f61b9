"""The hashes of the images that a model was trained on, which let evaluation find a leak.

They would tell anyone who holds a photo whether it was used, so they are never published.
"""

import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.cache import optional_write
from trunkhub.errors import InputError, first_line
from trunkhub.files import atomic_write
from trunkhub.formats.model_folder import TRAINED_ON
from trunkhub.formats.results import waiting_room


def trained_on(folder: Path | None) -> NDArray[np.bytes_]:
    """Read the hashes in a model folder or a waiting room. They are empty if it has none."""
    if folder is None or not (path := folder / TRAINED_ON).is_file():
        return np.empty(0, "S16")
    try:
        return np.load(path).astype("S16", casting="no")
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}); restore or remove it"
        ) from error


def keep_for_exports(folder: Path | None, weights_hash: str) -> None:
    """Copy a model's hashes to where an export that lies outside its folder finds them."""
    if folder and (folder / TRAINED_ON).is_file():
        with optional_write(), atomic_write(waiting_room(weights_hash) / TRAINED_ON) as tmp:
            shutil.copyfile(folder / TRAINED_ON, tmp)
