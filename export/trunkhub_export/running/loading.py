"""From any MODEL to its extractor. Each runtime is imported only when it is needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device, check_device
from trunkhub.core.sizes import CropMode, SizeLike, as_size, sides
from trunkhub.formats.model_folder import CONFIG, config_hash, provenance_of
from trunkhub.formats.versions import read_json
from trunkhub.models.resolver import resolve_model
from trunkhub_export.metadata import format_of
from trunkhub_export.running.extractor import Extractor, FileExtractor

if TYPE_CHECKING:
    from trunkhub.data.dataset import ImageSet


def load_extractor(
    model: PathLike | Extractor,
    *,
    device: Device = "auto",
    gpu: int = 0,
    tensorrt: bool = False,
    image_size: SizeLike | None = None,
    crop_mode: CropMode | None = None,
) -> Extractor:
    """Load any MODEL for computing features. An extractor is returned as it is.

    Args:
        model: A name, model folder or run folder, which runs eagerly, or an exported file.
        device: `auto` prefers a GPU. `cuda` without a working one is an error.
        gpu: Which GPU, counted from 0.
        tensorrt: Run an ONNX file through TensorRT.
        image_size: The input's side, or its height and width, if not the model's own.
        crop_mode: `center`, `squash` or `border`, if not the model's own. An export keeps both.

    Returns:
        A callable from images to their features.
    """
    check_device(device)
    if isinstance(model, Extractor):
        return _unchanged(model, image_size, crop_mode)
    ref = resolve_model(model)
    path = Path(ref.location)
    is_onnx = ref.kind == "export" and format_of(path) == "onnx"
    if tensorrt and (device == "cpu" or not is_onnx):
        raise InputError("TensorRT runs ONNX files on a GPU; give it one, and not device 'cpu'")
    if ref.kind == "export":
        return _unchanged(
            open_export(path, ref.folder, device, gpu, tensorrt), image_size, crop_mode
        )
    from trunkhub_export.running.backends.eager import EagerExtractor

    return EagerExtractor(ref, device, gpu, image_size, crop_mode)


def uncropped_mode(extractor: Extractor, images: "ImageSet") -> CropMode | None:
    """Return the crop mode that keeps the subject of wide images, if the model's own may lose it.

    A model that was trained here keeps the crop that it learnt, and an exported file its own.
    """
    from trunkhub.data.looks import crop_mode_for

    is_ours = extractor.provenance is not None and extractor.provenance.data is not None
    if is_ours or isinstance(extractor, FileExtractor):
        return None
    return crop_mode_for(images, extractor.preprocessing)


def _unchanged(extractor: Extractor, size: SizeLike | None, mode: CropMode | None) -> Extractor:
    if mode not in (None, own := extractor.preprocessing.crop_mode):
        raise InputError(
            f"{extractor.name} was exported or loaded with the crop mode {own}, not {mode}; "
            "give --crop-mode to 'export', or name the model itself"
        )
    _, height, width = extractor.preprocessing.input_size
    if size is not None and sides(as_size(size)) != (height, width):
        raise InputError(
            f"{extractor.name} was exported or loaded for {height} x {width} px, not {size}; "
            "give --image-size to 'export', or name the model itself"
        )
    return extractor


def open_export(
    path: Path, folder: Path | None, device: Device, gpu: int = 0, tensorrt: bool = False
) -> Extractor:
    extractor: Extractor
    if format_of(path) == "onnx":
        from trunkhub_export.running.backends.onnx_runtime import OnnxExtractor

        extractor = OnnxExtractor(path, folder, device, gpu, tensorrt)
    else:
        from trunkhub_export.running.backends.pytorch import ProgramExtractor

        extractor = ProgramExtractor(path, folder, device, gpu)
    if folder is not None and not _is_from(extractor, folder):
        extractor.folder = None  # another model's file: its results must not reach this card
    return extractor


def _is_from(extractor: Extractor, folder: Path) -> bool:
    provenance = provenance_of(config := read_json(folder / CONFIG), str(folder))
    same_weights = provenance is None or provenance.weights_hash == extractor.weights_hash
    return same_weights and extractor.config_hash in (None, config_hash(config))
