"""Storing a decision rule in a model folder, and in the exports that lie in it."""

import json
import zipfile
from contextlib import ExitStack
from pathlib import Path

import onnx

from trunkhub.core.files import atomic_write
from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.exports import INFO_KEY, read_metadata
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.model_folder import CONFIG, EXPORT_SUFFIXES, EXPORTS, config_hash
from trunkhub.formats.versions import read_json
from trunkhub_export.metadata import decode_info


def store_rule(folder: Path, rule: DecisionRule | None) -> None:
    """Write every changed file under a temporary name first, so a failure changes none."""
    config = read_json(folder / CONFIG)
    stored = rule.model_dump(mode="json") if rule else None
    config["trunkhub"]["decision"] = stored
    identity = ModelIdentity(config["trunkhub"]["weights_hash"], config_hash(config))
    with ExitStack() as renames:
        _write_json(renames.enter_context(atomic_write(folder / CONFIG)), config)
        for export in sorted((folder / EXPORTS).glob("[!.]*")):
            if export.suffix.lower() not in EXPORT_SUFFIXES:
                continue
            info = decode_info(read_metadata(export), export)
            if info.provenance is None or not info.identity.matches(identity):
                continue  # another model's file
            provenance = info.provenance.model_copy(update={"decision": rule})
            text = info.model_copy(update={"provenance": provenance}).model_dump_json()
            _copy_with_info(export, renames.enter_context(atomic_write(export)), text)
            sidecar = export.with_suffix(".json")
            record = read_json(sidecar) if sidecar.is_file() else {}
            if record.get("file") == export.name:
                draft = renames.enter_context(atomic_write(sidecar))
                _write_json(draft, record | {"decision": stored})


def _write_json(path: Path, record: object) -> None:
    path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _copy_with_info(export: Path, target: Path, info: str) -> None:
    """The rule acts on a graph's outputs, so the graph stays as it was checked."""
    if export.suffix.lower() == ".onnx":
        model = onnx.load(export, format="protobuf")
        next(entry for entry in model.metadata_props if entry.key == INFO_KEY).value = info
        onnx.save(model, target, format="protobuf")
        return
    with zipfile.ZipFile(export) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, info if name.endswith(f"/extra/{INFO_KEY}") else source.read(name))
