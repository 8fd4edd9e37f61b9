"""The files with which transformers.js runs a repository's ONNX export."""

import json
import math
from pathlib import Path
from typing import Any

from trunkhub.cards.evidence import Evidence
from trunkhub.core.console import log
from trunkhub.data.preprocessing import Preprocessing

MODEL = "onnx/model.onnx"
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
FILES = (MODEL, PREPROCESSOR, PROCESSOR)

# In Node, the library's other filters do not antialias, so Lanczos comes closest to Pillow's.
_LANCZOS = 1


def transformers_js_files(evidence: Evidence) -> dict[str, bytes]:
    """Return the files by their paths in the repository, or nothing if no export suits."""
    exports = {
        path: record
        for path, record in evidence.exports.items()
        if path.suffix.lower() == ".onnx"
        and record.options.get("returns") in ("embeddings", "unit")
        and not record.options.get("preprocess")
    }
    if not exports:
        return {}
    path = min(exports, key=lambda path: exports[path].options.get("precision") != "float32")
    preprocessor = _preprocessor(exports[path].preprocessing)
    if preprocessor is None:
        log.warning("transformers.js cannot prepare images as %s needs, so it gets no files", path)
        return {}
    # transformers in Python reads this one first, and so keeps timm's own preprocessing.
    timm_processor = {
        "image_processor_type": "TimmWrapperImageProcessor",
        "pretrained_cfg": evidence.config["pretrained_cfg"],
    }
    return {
        MODEL: _with_transformers_names(path),
        PREPROCESSOR: _as_json(preprocessor),
        PROCESSOR: _as_json({"image_processor": timm_processor}),
    }


def _preprocessor(steps: Preprocessing) -> dict[str, Any] | None:
    _, height, width = steps.input_size
    resized_height = math.floor(height / steps.crop_pct)
    resized_width = math.floor(width / steps.crop_pct)
    if steps.pixel_range:
        return None
    if steps.crop_mode == "squash":
        size = {"height": resized_height, "width": resized_width}
    elif steps.crop_mode == "center" and height == width:
        size = {"shortest_edge": resized_height}
    else:
        return None
    return {
        "image_processor_type": "BitImageProcessor",  # the plain one: resize, crop and normalise
        "do_resize": True,
        "size": size,
        "resample": _LANCZOS,
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_normalize": True,
        "image_mean": steps.mean,
        "image_std": steps.std,
    }


def _with_transformers_names(path: Path) -> bytes:
    """Add `pixel_values` before the graph, and both names of an embedding after it."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    graph = model.graph
    images = graph.input[0]
    embeddings = graph.output[0]
    graph.node.insert(0, onnx.helper.make_node("Identity", ["pixel_values"], [images.name]))
    images.name = "pixel_values"
    for name in ("image_embeds", "pooler_output"):
        graph.node.append(onnx.helper.make_node("Identity", [embeddings.name], [name]))
        graph.output.append(onnx.helper.make_value_info(name, embeddings.type))
    return model.SerializeToString()


def _as_json(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
