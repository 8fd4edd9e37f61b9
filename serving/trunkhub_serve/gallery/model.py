"""A gallery's model: writing it, and loading it only if it is the one that made the vectors."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trunkhub_export
from trunkhub.core.console import log, muted
from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import GPU, Device, count_gpus
from trunkhub.core.sizes import CropMode
from trunkhub.formats.identity import ModelIdentity
from trunkhub_export.running.backends.base import FileBackend
from trunkhub_export.running.backends.onnx_runtime import open_onnx
from trunkhub_export.running.extractor import Extractor, extractor_of_file
from trunkhub_serve.gallery.store import MODEL, Store, UnusableGalleryError
from trunkhub_serve.gallery.tables import Facts

if TYPE_CHECKING:
    from trunkhub.data.dataset import ImageSet


def write_model(
    model: PathLike, path: Path, device: Device, crop_mode: CropMode | None, images: "ImageSet"
) -> Extractor:
    from trunkhub.models.resolver import resolve_model  # which would slow the start of a search

    ref = resolve_model(model)
    if ref.kind != "export":
        crop_mode = crop_mode or _crop_mode_for(model, images)
        log.info("Exporting %s to ONNX", ref.name)
        with muted():  # its log would name the temporary folder
            trunkhub_export.export(model, path, device=device, crop_mode=crop_mode)
    elif ref.location.lower().endswith(".onnx"):
        shutil.copyfile(ref.location, path)
    else:
        raise InputError(
            f"a gallery runs on ONNX, not {ref.name}; name the model that it came from"
        )
    extractor = extractor_of_file(open_onnx(path, device))
    # This refuses a crop mode that an exported file does not have.
    return trunkhub_export.load_extractor(extractor, crop_mode=crop_mode)


def _crop_mode_for(model: PathLike, images: "ImageSet") -> CropMode | None:
    """Keep the whole of wide images, unless `fit` has validated the model's crop."""
    from trunkhub.data.looks import crop_mode_for

    extractor = trunkhub_export.load_extractor(model, device="cpu")
    is_fitted = extractor.provenance is not None and extractor.provenance.adapter is not None
    return None if is_fitted else crop_mode_for(images, extractor.preprocessing)


def model_facts(extractor: Extractor) -> dict[str, Any]:
    """Return what decides a file's vectors, whatever runs it."""
    return {
        **extractor.identity._asdict(),
        "variant": extractor.stored_variant,
        **extractor.preprocessing.model_dump(mode="json"),
    }


def made_vectors(extractor: Extractor, facts: Facts) -> bool:
    """Tell whether this is the model of the gallery that has these facts."""
    stored = facts["model"]
    if not extractor.identity.matches(ModelIdentity(stored["weights_hash"], stored["config_hash"])):
        return False
    # An older gallery lacks the settings that came later. No pixel range is stored as no key.
    settings = {*stored, "pixel_range"} - set(ModelIdentity._fields)
    current = model_facts(extractor)
    return all(current.get(setting) == stored.get(setting) for setting in settings)


def open_model(store: Store, facts: Facts, device: Device) -> Extractor:
    """Load the gallery's model, unless it is not the one that made its vectors."""
    if not store.model.is_file():
        raise UnusableGalleryError(f"the gallery {store.folder} has lost its {MODEL}; restore it")
    try:
        open_backend = _open_in_bf16 if facts["bf16"] else open_onnx
        extractor = extractor_of_file(open_backend(store.model, device))
    except InputError as error:
        raise UnusableGalleryError(str(error)) from error
    pixel_range = facts["model"].get("pixel_range")
    if pixel_range:  # that of the gallery's images, which the model's file need not know
        ranged = extractor.preprocessing.model_copy(update={"pixel_range": tuple(pixel_range)})
        extractor = extractor.with_preprocessing(ranged)
    if not made_vectors(extractor, facts):
        raise UnusableGalleryError(
            f"{store.folder / MODEL} is not the model that made the gallery's vectors; restore "
            f"it, or make a new gallery with 'trunkhub gallery build NEW_MODEL {store.folder} "
            "--out NEW_GALLERY'"
        )
    return extractor


def _open_in_bf16(path: Path, device: Device) -> FileBackend:
    from trunkhub_export.running.backends.openvino_runtime import OpenVinoBackend, has_bf16

    may_use_gpu = device == GPU or (device == "auto" and count_gpus())
    plain = open_onnx(path, device) if may_use_gpu else None
    if (plain is None or plain.on_cpu) and has_bf16():
        return OpenVinoBackend(path, bf16=True)
    log.warning(
        "The gallery was made in bf16, which takes OpenVINO on a CPU that has it. Here it computes "
        "without, so similarities may differ slightly"
    )
    return plain or open_onnx(path, device)
