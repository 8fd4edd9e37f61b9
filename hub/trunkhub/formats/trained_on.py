"""The hashes of the images that a model was trained on, which let evaluation find a leak.

They would tell anyone who holds a photo whether it was used, so they are never published.
"""

import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.cache import optional_write
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import atomic_write
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.model_folder import CLASSES, CONFIG, TRAINED_ON, config_hash
from trunkhub.formats.results import cached_results_folder
from trunkhub.formats.split import SPLIT
from trunkhub.formats.versions import read_json


def trained_on(folder: Path | None) -> NDArray[np.bytes_]:
    """Read the hashes in a model's folder, or in its folder in the cache. There may be none."""
    if folder is None or not (folder / TRAINED_ON).is_file():
        return np.empty(0, "S16")
    path = folder / TRAINED_ON
    try:
        return np.load(path).astype("S16", casting="no")
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}); restore or remove it"
        ) from error


def private_folder(folder: Path | None, model: ModelIdentity) -> Path:
    """Return where a model's unpublished records of its images lie."""
    if folder is not None:
        return folder
    # A fitted model may have the very weights of the pretrained one, which saw none of its images.
    of_weights = cached_results_folder(model.weights_hash)
    fitted = of_weights / str(model.config_hash)
    return fitted if fitted.is_dir() else of_weights


def keep_for_exports(folder: Path | None, weights_hash: str) -> None:
    """Copy those records to where an export that lies outside its model's folder finds them."""
    if folder is None or not (folder / TRAINED_ON).is_file():
        return
    target = cached_results_folder(weights_hash)
    if (folder / CLASSES).is_file():
        target /= config_hash(read_json(folder / CONFIG))
    for name in (TRAINED_ON, SPLIT):
        if (folder / name).is_file():
            with optional_write(), atomic_write(target / name) as tmp:
                shutil.copyfile(folder / name, tmp)
