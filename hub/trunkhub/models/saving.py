"""Saving any timm model as a model folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from trunkhub.core.files import atomic_write
from trunkhub.formats.model_folder import TRAINED_ON, Provenance, weights_hash, write_model


def save_model(
    model: nn.Module,
    folder: Path,
    config: Mapping[str, Any],
    *,
    files: Mapping[str, bytes] | None = None,
    trained_on: NDArray[np.bytes_] | None = None,
    **provenance: Any,
) -> Path:
    """Write a new model folder, whole or not at all. `folder_with_card` adds a card.

    Args:
        model: The model, with its head.
        folder: Where to write it.
        config: timm's config, from `timm_config`.
        files: The names and contents of further files, such as the recipe.
        trained_on: The digests of the images that shaped the weights.
        **provenance: The fields of `Provenance`. The weights' hash is computed here.

    Returns:
        `folder`.
    """
    state = model.state_dict()
    record = Provenance(**provenance | {"weights_hash": weights_hash(state)})
    record = record.model_copy(update={"format": record.needed_format})
    with atomic_write(folder.resolve()) as tmp:
        write_model(tmp, state, config, record)
        for name, content in (files or {}).items():
            (tmp / name).write_bytes(content)
        if trained_on is not None and len(trained_on):
            np.save(tmp / TRAINED_ON, np.unique(trained_on))
    return folder
