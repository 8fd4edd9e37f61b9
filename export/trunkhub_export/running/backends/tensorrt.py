"""What TensorRT is told about an ONNX file, so that it builds one engine and keeps it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort

from trunkhub.core.cache import cache_folder
from trunkhub.core.console import log
from trunkhub.core.errors import first_line
from trunkhub.formats.exports import read_metadata
from trunkhub_export.metadata import ExportInfo, decode_info
from trunkhub_export.running.backends.base import BATCH_SIZE

LARGEST_BATCH = 256
"""An engine refuses more images than its profile allows."""


def open_engine(
    model: Path | bytes, gpu: int, start: Callable[[dict[str, Any]], ort.InferenceSession]
) -> ort.InferenceSession:
    """Open a session through `start`, which takes the provider's options."""
    if isinstance(model, bytes):
        return start({"device_id": gpu})
    info = decode_info(read_metadata(model), model)
    folder = _engine_folder(model)
    options = {
        "device_id": gpu,
        "trt_fp16_enable": info.options.precision == "fp16",
        "trt_layer_norm_fp32_fallback": info.options.precision == "fp16",
        "trt_int8_enable": info.options.precision == "int8",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
    }

    def attempt() -> ort.InferenceSession:
        if not any(folder.glob("*.engine")):
            log.info("TensorRT is building an engine, which may take minutes and is then kept")
        profile = _profile(info)
        if profile:
            try:
                return start(options | profile)
            except Exception as error:  # a graph that it takes in parts needs a profile for each
                log.info("TensorRT will find the shapes as they come (%s)", first_line(error))
        return start(options)

    from filelock import FileLock  # slow to import, and every ONNX file is opened through here

    with FileLock(folder / "building.lock"):  # one process builds, and the others then load
        try:
            return attempt()
        except Exception:  # a kept engine may be cut short, or another TensorRT version's
            kept = [*folder.glob("*.engine"), *folder.glob("*.profile")]
            if not kept:
                raise
        for file in kept:
            file.unlink()
        return attempt()


def _engine_folder(model: Path) -> Path:
    """The runtime knows an engine by the file's and the nodes' names, and not by the weights."""
    with model.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return cache_folder("tensorrt", f"{digest[:32]}-{ort.__version__}")


def _profile(info: ExportInfo) -> dict[str, str]:
    """Cover every batch size. Images of any size have no range that could be given."""
    if info.options.preprocess or info.options.dynamic_size:
        return {}
    image = "x".join(map(str, info.preprocessing.input_size))
    batches = {"min": 1, "opt": BATCH_SIZE, "max": LARGEST_BATCH}
    return {f"trt_profile_{end}_shapes": f"images:{size}x{image}" for end, size in batches.items()}
