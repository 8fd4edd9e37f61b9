"""From any MODEL to its extractor. Each runtime is imported only when it is needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device, check_device
from trunkhub.core.sizes import CropMode, SizeLike, as_size, sides
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.model_folder import CONFIG, config_hash, provenance_of
from trunkhub.formats.versions import read_json
from trunkhub.models.resolver import resolve_model
from trunkhub_export.metadata import format_of
from trunkhub_export.running.backends.base import FileBackend
from trunkhub_export.running.extractor import Extractor, extractor_of_file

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
        _check_has_input(model, image_size, crop_mode)
        return model

    ref = resolve_model(model)
    path = Path(ref.location)
    is_onnx = ref.kind == "export" and format_of(path) == "onnx"
    if tensorrt and (device == "cpu" or not is_onnx):
        raise InputError("TensorRT runs ONNX files on a GPU; give it one, and not device 'cpu'")
    if ref.kind != "export":
        from trunkhub_export.running.timm_models import load_eager

        return load_eager(ref, device, gpu, image_size, crop_mode)

    extractor = open_export(path, device, gpu, tensorrt)
    _check_has_input(extractor, image_size, crop_mode)
    # Another model's file may lie in the folder. Its results must not reach this model's card.
    if ref.folder is not None and _is_model_in(ref.folder, extractor.identity):
        extractor.folder = ref.folder
    return extractor


def uncropped_mode(extractor: Extractor, images: "ImageSet") -> CropMode | None:
    """Return the crop mode that keeps the subject of wide images, if the model's own may lose it.

    A model that was trained here keeps the crop that it learnt, and an exported file its own.
    """
    from trunkhub.data.looks import crop_mode_for

    was_trained_here = extractor.provenance is not None and extractor.provenance.data is not None
    if was_trained_here or extractor.file:
        return None
    return crop_mode_for(images, extractor.preprocessing)


def open_export(path: Path, device: Device, gpu: int = 0, tensorrt: bool = False) -> Extractor:
    backend: FileBackend
    if format_of(path) == "onnx":
        from trunkhub_export.running.backends.onnx_runtime import open_onnx

        backend = open_onnx(path, device, gpu, tensorrt)
    else:
        from trunkhub_export.running.backends.pytorch import ProgramBackend

        backend = ProgramBackend(path, device, gpu)
    return extractor_of_file(backend)


def _check_has_input(
    extractor: Extractor, size: SizeLike | None, crop_mode: CropMode | None
) -> None:
    """Refuse a size or a crop mode that is not the one of an extractor that is loaded already."""
    loaded_mode = extractor.preprocessing.crop_mode
    if crop_mode not in (None, loaded_mode):
        raise InputError(
            f"{extractor.name} was exported or loaded with the crop mode {loaded_mode}, not "
            f"{crop_mode}; give {as_option('crop_mode')} to 'export', or name the model itself"
        )
    _, height, width = extractor.preprocessing.input_size
    if size is not None and sides(as_size(size)) != (height, width):
        raise InputError(
            f"{extractor.name} was exported or loaded for {height} x {width} px, not {size}; "
            f"give {as_option('image_size')} to 'export', or name the model itself"
        )


def _is_model_in(folder: Path, identity: ModelIdentity) -> bool:
    config = read_json(folder / CONFIG)
    provenance = provenance_of(config, str(folder))
    # A folder that trunkhub did not write records no hash, and its weights are slow to read.
    weights_hash = provenance.weights_hash if provenance else identity.weights_hash
    return identity.matches(ModelIdentity(weights_hash, config_hash(config)))
