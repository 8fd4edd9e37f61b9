"""A copy of a model for another image size, as a model folder of its own."""

from pathlib import Path

from trunkhub.cards.writing import folder_with_card
from trunkhub.core.files import PathLike
from trunkhub.core.sizes import Size, size_in_words
from trunkhub.formats.model_folder import CLASSES, provenance_of, weights_hash
from trunkhub.formats.trained_on import trained_on
from trunkhub.formats.versions import hash_of
from trunkhub.models.config import architecture_of, config_of, timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.resizing import args_at_size, fit_image_size, load_at_size, traits_of
from trunkhub.models.resolver import resolve_model
from trunkhub.models.saving import save_model
from trunkhub.models.stored import fetch


def copy_at_size(model: PathLike, size: Size, within: Path) -> Path:
    """Write the copy under `within`, unless it is there already, and return its folder."""
    ref = resolve_model(model)
    architecture, model_args = architecture_of(ref)
    size = fit_image_size(size, traits_of(architecture, model_args))
    network = load_at_size(ref, size)
    source_config = config_of(ref)
    digest = hash_of([weights_hash(network.state_dict()), source_config])
    folder = within / f"{architecture}-{size_in_words(size)}px-{digest[:10]}"
    if folder.exists():
        return folder

    config = timm_config(
        network,
        architecture=architecture,
        model_args=args_at_size(architecture, model_args, size),
        preprocessing=preprocessing_of(network),
        label_names=source_config.get("label_names"),
    )
    provenance = dict(provenance_of(source_config, ref.name) or {"name": ref.name})
    files = {}
    if provenance.get("adapter"):
        files[CLASSES] = fetch(ref, weights=False).classes_file().read_bytes()
    with folder_with_card(folder) as draft:
        save_model(
            network, draft, config, files=files, trained_on=trained_on(ref.folder), **provenance
        )
    return folder
