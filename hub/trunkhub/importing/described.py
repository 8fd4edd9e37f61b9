"""Importing transformers' weights, whose configs lie beside them and say what they are."""

from collections.abc import Sequence
from pathlib import Path

from trunkhub.cards.writing import folder_with_card
from trunkhub.core.sizes import SizeLike
from trunkhub.formats.model_folder import CONFIG, WEIGHTS, is_transformers_config
from trunkhub.formats.versions import read_json
from trunkhub.importing.preprocessing import with_normalisation
from trunkhub.models.config import architecture_of, timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.resizing import args_at_size, fit_image_size, load_at_size, traits_of
from trunkhub.models.resolver import resolve_model
from trunkhub.models.saving import save_model
from trunkhub.models.stored import fetch


def described_folder(path: Path) -> Path | None:
    """Return the folder in transformers' format that `path` is, or holds the weights of."""
    is_weights = path.is_file() and path.name in (WEIGHTS, "pytorch_model.bin")
    folder = path.parent if is_weights else path
    config = folder / CONFIG
    return folder if config.is_file() and is_transformers_config(read_json(config)) else None


def import_described(
    source: Path,
    out: Path,
    image_size: SizeLike | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Path:
    """Write the timm model that `source` loads as."""
    ref = resolve_model(source)
    architecture, model_args = architecture_of(ref)
    size = None
    if image_size is not None:
        size = fit_image_size(image_size, traits_of(architecture, model_args))
    model = load_at_size(ref, size)
    converted = fetch(ref, weights=True)
    assert converted.provenance is not None
    config = timm_config(
        model,
        architecture=architecture,
        model_args=args_at_size(architecture, model_args, size),
        preprocessing=with_normalisation(preprocessing_of(model), mean, std),
        label_names=converted.config.get("label_names"),
    )
    with folder_with_card(out) as draft:
        save_model(model, draft, config, name=ref.name, origin=converted.provenance.origin)
    return out
