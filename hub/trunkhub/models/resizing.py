"""A copy of a model that takes its images at another size."""

from pathlib import Path

from trunkhub.errors import InputError, first_line
from trunkhub.files import PathLike, make_folder, staged
from trunkhub.formats.model_folder import Provenance, provenance_of, weights_hash, write_model
from trunkhub.models.config import architecture_of, config_of, timm_config
from trunkhub.models.factory import load_pretrained
from trunkhub.models.features import preprocessing_of
from trunkhub.models.resolver import resolve_model


def at_size(model: PathLike, size: int, within: Path) -> Path:
    """Write the copy as a model folder under `within`, once, and return it."""
    ref = resolve_model(model)
    architecture, model_args = architecture_of(ref)
    try:
        network = load_pretrained(ref, pretrained_cfg_overlay={"input_size": (3, size, size)})
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"cannot run {ref.name} at {size} px: {first_line(error)}") from error
    state = network.state_dict()
    source, digest = config_of(ref), weights_hash(state)
    stored = provenance_of(source, ref.name) or Provenance(name=ref.name, weights_hash=digest)
    provenance = stored.model_copy(update={"weights_hash": digest})  # position embeddings resize
    folder = within / f"{architecture}-{size}px-{digest[:10]}"
    if not folder.exists():
        config = timm_config(
            network,
            architecture=architecture,
            model_args=model_args,
            preprocessing=preprocessing_of(network),
            label_names=source.get("label_names"),
        )
        make_folder(within)
        with staged(folder) as draft:
            write_model(draft, state, config, provenance)
    return folder
