"""From any MODEL to its extractor. Each runtime is imported only when it is needed."""

from pathlib import Path

from trunkhub.errors import InputError
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import provenance_of, read_config
from trunkhub.hardware import Device, check_device
from trunkhub.models.resolver import resolve_model
from trunkhub_export.extractors.base import Extractor
from trunkhub_export.metadata import format_of


def load_extractor(
    model: PathLike | Extractor, *, device: Device = "auto", gpu: int = 0, tensorrt: bool = False
) -> Extractor:
    """Load any MODEL for computing features. An extractor is returned as it is.

    Args:
        model: A name, model folder or run folder, which runs eagerly, or an exported file.
        device: `auto` prefers a GPU. `cuda` without a working one is an error.
        gpu: Which GPU, counted from 0.
        tensorrt: Run an ONNX file through TensorRT.
    """
    check_device(device)
    if isinstance(model, Extractor):
        return model
    ref = resolve_model(model)
    path = Path(ref.location)
    is_onnx = ref.kind == "export" and format_of(path) == "onnx"
    if tensorrt and (device == "cpu" or not is_onnx):
        raise InputError("TensorRT runs ONNX files on a GPU; give it one, and not device 'cpu'")
    if ref.kind == "export":
        return open_export(path, ref.folder, device, gpu, tensorrt)
    from trunkhub_export.extractors.eager import EagerExtractor

    return EagerExtractor(ref, device, gpu)


def open_export(
    path: Path, folder: Path | None, device: Device, gpu: int = 0, tensorrt: bool = False
) -> Extractor:
    extractor: Extractor
    if format_of(path) == "onnx":
        from trunkhub_export.extractors.onnx_runtime import OnnxExtractor

        extractor = OnnxExtractor(path, folder, device, gpu, tensorrt)
    else:
        from trunkhub_export.extractors.pytorch import ProgramExtractor

        extractor = ProgramExtractor(path, folder, device, gpu)
    if folder is not None and _weights_in(folder) not in (None, extractor.weights_hash):
        extractor.folder = None  # another model's file: its results must not reach this card
    return extractor


def _weights_in(folder: Path) -> str | None:
    provenance = provenance_of(read_config(folder), str(folder))
    return provenance.weights_hash if provenance else None
