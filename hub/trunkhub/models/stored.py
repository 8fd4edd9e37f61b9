"""A folder's or a Hub repository's model, as files on this machine."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trunkhub.catalog.downloads import MissingFileError, download, explained, pinned
from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike
from trunkhub.formats.model_folder import (
    CARD,
    CLASSES,
    CONFIG,
    CURVES,
    EXPORTS,
    METRICS,
    RECIPE,
    RESULTS,
    WEIGHTS,
    Provenance,
    is_transformers_config,
    provenance_of,
    read_config,
    sha256_of,
)
from trunkhub.formats.versions import read_json
from trunkhub.models.authors import authors_settings
from trunkhub.models.resolver import ModelRef
from trunkhub.models.transformers import convert_config, converted_folder


@dataclass(frozen=True)
class Stored:
    """A model's config, and where its weights are."""

    label: str
    """What messages call the model."""
    folder: Path
    config: dict[str, Any]
    provenance: Provenance | None
    hashes: frozenset[str]
    """What the config and the catalog say that the weights hash to."""
    hub_id: str | None
    """`owner/name@commit`, if `folder` is in the Hub client's cache."""
    is_converted: bool = False
    """Whether `config` was made from transformers' config, which is what `folder` holds."""

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS

    @property
    def timm_name(self) -> str:
        """What to give timm. Weights under another file name are left for it to fetch."""
        renamed = not self.hashes and self.config.get("pretrained_cfg", {}).get("hf_hub_filename")
        if self.hub_id and (renamed or not self.weights.is_file()):
            return f"hf-hub:{self.hub_id}"
        return f"local-dir:{self.folder}"

    def classes_file(self) -> Path:
        """Return the checked file of an adapted model's class vectors, downloaded if need be."""
        path = download(self.hub_id, CLASSES) if self.hub_id else self.folder / CLASSES
        adapter = self.provenance and self.provenance.adapter
        if not (adapter and path.is_file() and sha256_of(path) == adapter.classes_sha256):
            raise InputError(f"{CLASSES} of {self.label} is lost or has changed; restore it")
        return path

    def check_hash(self, actual: str) -> None:
        """Refuse weights that are not the recorded ones."""
        for recorded in self.hashes - {actual}:
            remedy = (
                f"if the download is damaged, delete {self.weights.resolve()} and try again"
                if self.hub_id
                else "restore them, or make a new model of them with 'trunkhub import'"
            )
            raise InputError(
                f"the weights of {self.label} have the hash {actual[:12]}, "
                f"not the recorded {recorded[:12]}; {remedy}"
            )


def fetch(ref: ModelRef, *, weights: bool, cache_dir: PathLike | None = None) -> Stored:
    """Find or download the config of a folder or Hub model and, if asked, its weights."""
    folder = Path(ref.location)
    label = ref.location
    hub_id = None
    if ref.kind == "hub":
        path = download(ref.location, CONFIG, cache_dir)
        folder = path.parent
        label = ref.timm_name
        hub_id = pinned(ref.location, path)

    source = read_json(folder / CONFIG)
    if is_transformers_config(source):

        def find(name: str) -> Path | None:
            try:
                path = download(hub_id, name, cache_dir) if hub_id else folder / name
            except MissingFileError:
                return None
            return path if path.is_file() else None

        config = convert_config(source, find, label)
        if not weights:
            return Stored(label, folder, config, None, frozenset(), hub_id, is_converted=True)
        folder = converted_folder(ref, source, config, find, hub_id)
        # The catalog's hash is that of the source, and was checked in converting.
        return replace(fetch(ModelRef("folder", ref.name, str(folder)), weights=True), label=label)

    config = read_config(folder, label)
    config |= authors_settings(ref, config)
    provenance = provenance_of(config, label)
    if provenance and config.get("pretrained_cfg", {}).get("custom_load"):
        raise InputError(f"{CONFIG} of {label} sets custom_load, which bypasses checks; remove it")

    records = [record for record in (provenance, ref.entry) if record]
    hashes = frozenset(record.weights_hash for record in records if record.weights_hash)
    if weights and hub_id:
        try:
            download(hub_id, WEIGHTS, cache_dir)
        except MissingFileError:
            # Without a hash to check, timm may find the weights under another file name.
            if hashes:
                raise
    if weights and hashes and not (folder / WEIGHTS).is_file():
        raise InputError(f"{label} has lost its {WEIGHTS}; restore it")
    return Stored(label, folder, config, provenance, hashes, hub_id)


def local_copy(ref: ModelRef) -> tuple[Path, str | None]:
    """Return a folder with all of a model's files, and the Hub repository it came from, if any.

    TorchScript and `torch.export` files are programs, so they are not fetched.
    """
    from huggingface_hub import snapshot_download

    if ref.kind == "timm":
        import timm

        address = getattr(timm.get_pretrained_cfg(ref.location), "hf_hub_id", None)
        if not address:
            raise InputError(f"{ref.name} has no weights on the Hub; name a model that has")
        ref = ModelRef("hub", ref.name, address)
    elif ref.kind == "export":
        if ref.folder is None:
            raise InputError(f"{ref.location} is an exported file; name the model's folder instead")
        return ref.folder, None
    stored = fetch(ref, weights=True)
    if stored.hub_id is None:
        return stored.folder, None
    repo, _, commit = stored.hub_id.partition("@")
    wanted = [CARD, CLASSES, RECIPE, METRICS, CURVES, f"{RESULTS}/*.json", f"{EXPORTS}/*.onnx"]
    with explained(stored.label, "its list of files"):
        snapshot_download(repo, revision=commit, allow_patterns=wanted)
    return stored.folder, repo
