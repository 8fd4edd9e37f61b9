"""The files of a model that get published, and no others."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trunkhub.cards.evidence import Evidence
from trunkhub.core.errors import InputError
from trunkhub.formats.model_folder import (
    CLASSES,
    CONFIG,
    CURVES,
    EXPORT_SUFFIXES,
    EXPORTS,
    METRICS,
    RECIPE,
    RESULTS,
    WEIGHTS,
    sha256_of,
)
from trunkhub.models.config import portable_args
from trunkhub.models.resolver import resolve_model
from trunkhub.models.stored import fetch
from trunkhub.publishing import transformers_js

_TRAINING_FILES = (CLASSES, RECIPE, METRICS, CURVES)
# These describe the file that the weights first came in, which is not the one that is published.
_SOURCE_KEYS = ("custom_load", "file", "hf_hub_filename", "hf_hub_id", "source", "url")


@dataclass(frozen=True)
class Upload:
    content: Path | bytes
    size: int
    sha256: str


def upload_of(content: Path | bytes) -> Upload:
    """Hash a file now, so that a change during the push shows when it is read back."""
    if isinstance(content, bytes):
        return Upload(content, len(content), hashlib.sha256(content).hexdigest())
    return Upload(content, content.stat().st_size, sha256_of(content))


def bundle(evidence: Evidence) -> dict[str, Upload]:
    """Return everything but the card, by its path in the repository."""
    folder = evidence.folder
    if evidence.weights_hash != evidence.provenance.weights_hash:
        raise InputError(
            f"{folder / WEIGHTS} has changed since its hash was recorded, so nobody could load it; "
            "restore it, or make a new model of it with 'trunkhub import'"
        )
    if evidence.provenance.adapter:
        fetch(resolve_model(folder), weights=False).classes_file()  # refuses a changed one
    files: dict[str, Path | bytes] = {CONFIG: _config(evidence), WEIGHTS: folder / WEIGHTS}
    files |= {name: folder / name for name in _TRAINING_FILES if (folder / name).is_file()}
    files |= {f"{RESULTS}/{path.name}": path for path in evidence.results}
    files |= {f"{EXPORTS}/{path.name}": path for path in evidence.exports}
    files |= transformers_js.transformers_js_files(evidence)
    return {name: upload_of(content) for name, content in files.items()}


def describes_weights(name: str) -> bool:
    """Tell whether a file in a repository is one that other weights make obsolete."""
    path = PurePosixPath(name)
    suffixes = {RESULTS: (".json",), EXPORTS: EXPORT_SUFFIXES}.get(str(path.parent), ())
    return name in (*_TRAINING_FILES, *transformers_js.FILES) or path.suffix.lower() in suffixes


def published_config(evidence: Evidence) -> dict[str, object]:
    """Return the config, with a hash to verify even if trunkhub did not make the model."""
    config = dict(evidence.config)
    if config.get("trunkhub") is None:
        if "pretrained_cfg" not in config:  # then timm refuses any key that it does not know
            raise InputError(
                f"{evidence.folder / CONFIG} has timm's old layout, with no place for a hash; "
                f"make a new model of {WEIGHTS} with 'trunkhub import'"
            )
        stored = config["pretrained_cfg"].items()
        config["pretrained_cfg"] = {key: value for key, value in stored if key not in _SOURCE_KEYS}
        config["trunkhub"] = evidence.provenance.model_dump(mode="json")
        config["model_args"] = portable_args(config.get("model_args") or {})
    return config


def _config(evidence: Evidence) -> Path | bytes:
    config = published_config(evidence)
    if config == evidence.config:
        return evidence.folder / CONFIG
    return (json.dumps(config, indent=2) + "\n").encode()
