"""A model in transformers' format becomes a timm model folder in the cache, once.

Only JSON and tensors are read: transformers is not imported, and no code of a repository runs.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from trunkhub.core.cache import cache_path
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import atomic_write, make_folder
from trunkhub.formats.model_folder import (
    CONFIG,
    WEIGHTS,
    Origin,
    Provenance,
    sha256_of,
    weights_hash,
    write_model,
)
from trunkhub.formats.versions import read_json
from trunkhub.models.resolver import ModelRef
from trunkhub.models.transformers_configs import FAMILIES, family_of, to_timm_config

FORMAT = 1
POSITIONS = "positions.npy"
"""Beside a converted ViT: its original position embeddings, from which other sizes are made."""

Find = Callable[[str], Path | None]
"""Returns one of the source's files by its name, downloaded if need be, or None."""


def convert_config(source: dict[str, Any], find: Find, label: str) -> dict[str, Any]:
    """Return timm's config for the `config.json` of a model in transformers' format."""
    if family_of(source) not in FAMILIES:
        raise InputError(
            f"{label} is a transformers model of the type {source['model_type']!r}; the types that "
            f"load are {', '.join(FAMILIES)}; {_timm_counterpart(family_of(source))}"
        )
    file = find("preprocessor_config.json")
    if file is None:
        log.warning("%s has no preprocessor_config.json, so it gets its family's usual one", label)
    try:
        return to_timm_config(source, read_json(file) if file else {})
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"cannot convert the config of {label}: {cause}") from error


def _timm_counterpart(family: str) -> str:
    """Say which of timm's pretrained models is of a family that does not convert."""
    import timm

    word = family.removeprefix("vit_").replace("_", "")  # vit_mae is `mae`, pvt_v2 is `pvtv2`
    names = [name for name in timm.list_models(pretrained=True) if word in name.replace("_", "")]
    if not word or not names:
        return "any model in timm's format loads too"

    def likeness(name: str) -> tuple[bool, ...]:
        """`beit_base` is of the family `beit`, and `beit3_base` only begins like it."""
        parts = name.split("_")
        begins_alike = "".join(parts).startswith(word)
        return parts[0] == word, begins_alike, "base" in parts, "large" in parts

    return f"timm's weights of this family load, such as {max(names, key=likeness)}"


def converted_folder(
    ref: ModelRef, source: dict[str, Any], config: dict[str, Any], find: Find, commit: str | None
) -> Path:
    """Return the model folder, converting the weights unless that was done before."""
    files = _weight_files(find, ref.name)
    pinned = ref.entry.weights_hash if ref.entry else None
    identity = [commit or list(map(sha256_of, files)), pinned, ref.name, config]
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
    folder = cache_path("converted", f"v{FORMAT}", name)
    if not (folder / CONFIG).is_file():
        with FileLock(make_folder(folder.parent) / f".{name}.lock"):  # all ranks come here at once
            if not (folder / CONFIG).is_file():
                with atomic_write(folder) as tmp:
                    _convert(ref, source, config, files, tmp)
    return folder


def _weight_files(find: Find, label: str) -> list[Path]:
    for name in (WEIGHTS, "pytorch_model.bin"):
        file = find(name)
        if file:
            return [file]
        index = find(f"{name}.index.json")
        if index:
            weight_map = read_json(index).get("weight_map", {})
            shard_names = sorted({Path(shard).name for shard in weight_map.values()})
            shards = [shard for shard in map(find, shard_names) if shard]
            if shard_names and len(shards) == len(shard_names):
                return shards
    raise InputError(f"cannot get the weights of {label}: no whole {WEIGHTS} or pytorch_model.bin")


def _convert(
    ref: ModelRef, source: dict[str, Any], config: dict[str, Any], files: list[Path], out: Path
) -> None:
    import numpy as np

    from trunkhub.models.checkpoint_files import open_checkpoint
    from trunkhub.models.transformers_weights import resample_positions, to_timm_state

    tensors: dict[str, Any] = {}
    for file in files:
        with open_checkpoint(file) as saved:
            tensors |= {key: tensor.read() for key, tensor in saved.items()}
    if ref.entry and ref.entry.weights_hash not in (None, weights_hash(tensors)):
        raise InputError(
            f"the weights of {ref.name} do not have the catalog's hash; "
            f"if the download is damaged, delete {files[0].resolve()} and try again"
        )
    try:
        state = to_timm_state(tensors, family_of(source))
        positions = state.get("pos_embed")
        if positions is not None:
            model_args = config["model_args"]
            grid = [side // model_args["patch_size"] for side in model_args["img_size"]]
            state["pos_embed"] = resample_positions(state, grid)
    except (KeyError, RuntimeError, TypeError) as error:
        raise InputError(f"the weights of {ref.name} do not fit its config: {error}") from error

    if not config["num_classes"] and "head.weight" in state:
        log.warning(
            "The classifier of %s has no place in timm's model, so it is left out", ref.name
        )
        state = {key: tensor for key, tensor in state.items() if not key.startswith("head.")}

    provenance = Provenance(
        name=ref.name,
        weights_hash=weights_hash(state),
        license=ref.entry.license if ref.entry else None,
        origin=Origin(file=files[0].name, sha256=sha256_of(files[0]), prefix=""),
    )
    write_model(out, state, config, provenance)
    if positions is not None:
        np.save(out / POSITIONS, positions.numpy())
