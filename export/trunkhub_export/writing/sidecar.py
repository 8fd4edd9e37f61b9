"""The JSON file beside an export, for runtimes that cannot read the export's own metadata."""

import json
from pathlib import Path

from trunkhub.core.errors import as_option
from trunkhub.core.files import replacing_only, write_text
from trunkhub.formats.versions import read_json
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo
from trunkhub_export.running.classes import class_names

FORMAT = 2
"""2 adds `decision`, and the class is the place of the highest probability, not score."""


def check_sidecar(export: Path) -> None:
    """Refuse to replace a file that is not this export's earlier sidecar."""

    def is_ours(path: Path) -> bool:
        return read_json(path)["file"] == export.name

    guard = replacing_only("its sidecar", is_ours, f"add {as_option('overwrite', True)}")
    guard(export.with_suffix(".json"))


def write_sidecar(export: Path, info: ExportInfo, head: Head | None) -> None:
    decision = info.provenance.decision if info.provenance else None
    record = {
        "format": FORMAT,
        "file": export.name,
        "model": info.model,
        "weights_hash": info.weights_hash,
        "input": "uint8 NHWC" if info.options.preprocess else "float32 NCHW",
        "preprocessing": info.preprocessing.model_dump(mode="json"),
        "outputs": info.outputs,
        "classes": class_names(head) if head else info.classes,
        "scoring": info.scoring,
        "threshold": info.threshold,
        "decision": decision.model_dump(mode="json") if decision else None,
    }
    write_text(export.with_suffix(".json"), json.dumps(record, indent=2, ensure_ascii=False) + "\n")
