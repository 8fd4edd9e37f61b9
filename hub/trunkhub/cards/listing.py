"""`list` and `info`: the catalog and any one model, as plain data."""

from fnmatch import fnmatchcase
from typing import Any

from trunkhub.cards.evidence import gather, read_export
from trunkhub.catalog.entries import Entry
from trunkhub.catalog.folders import score_of
from trunkhub.catalog.sources import load_catalog
from trunkhub.core.files import PathLike
from trunkhub.formats.card import read_card
from trunkhub.formats.model_folder import CARD, WEIGHTS, Provenance
from trunkhub.formats.results import stored_results
from trunkhub.models.resolver import ModelRef, resolve_model
from trunkhub.models.stored import fetch


def list_catalog(
    pattern: str = "*", *, pretrained: bool = False, all: bool = False
) -> list[dict[str, Any]]:
    """List the catalog's models, those with weights first.

    Args:
        pattern: Wildcards as in timm. A word without any matches every name that holds it.
        pretrained: Leave out the entries whose weights cannot be loaded as they are.
        all: Add timm's own models and trunkhub's bare architectures, with only name and status.

    Returns:
        Each entry's fields, with its `status` and any `command` that makes its weights.
    """
    entries = sorted(load_catalog(refresh=True).values(), key=lambda entry: not entry.weights)
    rows = {entry.name: _row(entry) for entry in entries}
    if all:
        import timm

        import trunkhub.architectures  # noqa: F401

        for name in timm.list_models(include_tags=True):
            status = "ready" if timm.is_model_pretrained(name) else "architecture"
            rows.setdefault(name, {"name": name, "status": status})
    wildcards = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    return [
        row
        for name, row in rows.items()
        if fnmatchcase(name, wildcards) or fnmatchcase(name.partition(".")[0], wildcards)
        if row["status"] == "ready" or not pretrained
    ]


def model_info(model: PathLike) -> dict[str, Any]:
    """Describe a model without fetching its weights.

    Args:
        model: Any MODEL.

    Returns:
        The keys of a `list_catalog` row, and what else the model's files say.
    """
    ref = resolve_model(model, needs_weights=False)
    info: dict[str, Any] = dict.fromkeys(Entry.model_fields) | {
        "results": [],
        "command": None,
        "repo": None,
    }
    info |= {"name": ref.name, "status": "ready", "pretrained_cfg": {}}
    if ref.kind == "export":
        info |= _export_info(ref)
    elif ref.kind == "timm":
        # An entry without weights resolves to its architecture, whose weights are not its own.
        if ref.entry is None or ref.entry.weights:
            info |= _timm_info(ref.location)
    else:
        info |= _stored_info(ref)
    if ref.entry:
        info |= {key: value for key, value in _row(ref.entry).items() if value and key != "weights"}
        if ref.entry.is_timms:
            info["weights"] = ref.entry.weights  # with the commit, which timm's config lacks
    return info


def _row(entry: Entry) -> dict[str, Any]:
    derived = {
        "architecture": entry.architecture,
        "status": entry.status,
        "command": entry.command,
        "repo": entry.repo,
    }
    return entry.model_dump(mode="json") | derived


def _timm_info(name: str) -> dict[str, Any]:
    import timm

    pretrained_cfg = timm.get_pretrained_cfg(name)
    config = {}
    weights = None
    if pretrained_cfg:
        config = pretrained_cfg.to_dict(remove_source=True)
        hub_id = pretrained_cfg.hf_hub_id
        weights = f"hf-hub:{hub_id}" if hub_id else pretrained_cfg.url
    return {
        "architecture": name.partition(".")[0],
        "status": "ready" if weights else "architecture",
        "weights": weights or None,
        "license": config.get("license"),
        "pretrained_cfg": config,
    }


def _stored_info(ref: ModelRef) -> dict[str, Any]:
    stored = fetch(ref, weights=False)
    config = stored.config
    info = {
        "architecture": config["architecture"],
        "weights": f"hf-hub:{stored.hub_id}" if stored.hub_id else ref.location,
        "license": config.get("pretrained_cfg", {}).get("license"),
        "pretrained_cfg": config.get("pretrained_cfg", {}),
        **{key: config.get(key) for key in ("num_classes", "model_args", "label_names")},
    }
    if config.get("projection"):  # timm holds it where a classifier would be
        info["num_classes"] = 0
    info |= _provenance_info(stored.provenance)
    if ref.kind == "folder" and (stored.folder / WEIGHTS).is_file():
        evidence = gather(stored.folder, ref.name)
        info |= {
            "weights_hash": evidence.weights_hash,
            "license": read_card(stored.folder / CARD).license or info["license"],
            "parameters": evidence.parameters,
            "results": [
                score_of(result).model_dump(mode="json") for result in evidence.measurements
            ],
            "exports": [path.name for path in evidence.exports],
        }
    return info


def _export_info(ref: ModelRef) -> dict[str, Any]:
    record = read_export(ref.location)
    results = stored_results(ref.folder, record.identity)
    return _provenance_info(record.provenance) | {
        "architecture": None,
        "weights": ref.location,
        "weights_hash": record.weights_hash,
        "pretrained_cfg": record.preprocessing.model_dump(mode="json"),
        "export_options": record.options,
        "results": [score_of(result).model_dump(mode="json") for result in results],
    }


def _provenance_info(provenance: Provenance | None) -> dict[str, Any]:
    if provenance is None:
        return {}
    info: dict[str, Any] = {
        "method": provenance.methods,
        "data": provenance.data and provenance.data.name,
        "recipe": provenance.recipe,
        "weights_hash": provenance.weights_hash,
        "command": provenance.command,
    }
    if provenance.license:
        info["license"] = provenance.license
    return info
