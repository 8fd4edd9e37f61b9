"""Moving an extractor to another precision or runtime, and choosing the fastest that is safe.

This lies above both `running` and `writing`, because a timm model reaches another runtime through
a temporary export.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np

from trunkhub.core.console import log, muted
from trunkhub.core.errors import InputError, TrunkhubError, as_option, suggest
from trunkhub.data.dataset import ImageSet
from trunkhub_export.arrays import Floats, subsample
from trunkhub_export.options import Precision, Runtime
from trunkhub_export.running.backends import openvino_runtime
from trunkhub_export.running.cache import extract
from trunkhub_export.running.extractor import Extractor, extractor_of_file
from trunkhub_export.running.similarity import cosines

if TYPE_CHECKING:
    from trunkhub_export.running.backends.eager import EagerBackend

LEAST_COSINE = 0.999
"""What each probe image must keep for `auto` to take a faster backend."""
FEWEST_IMAGES = 256
"""Fewer do not make up for the time to load an ONNX file a second time."""
LEAST_WORK = 2.5e15
"""Images times input values times weights, from which a faster runtime makes up for the export.

DINOv2-small reaches it with 750 images of 224 pixels, which take about a minute on two cores.
"""

_PROBES = 8


def accelerate(
    extractor: Extractor,
    *,
    precision: Precision | None = None,
    runtime: Runtime | None = None,
    images: ImageSet | Sequence[ImageSet] = (),
) -> Extractor:
    """Compute a model's features in another precision or runtime.

    Args:
        extractor: What `load_extractor` returned. It is left as it is.
        precision: `bf16`, or `auto` for the fastest way that keeps a cosine of 0.999 on eight of
            the `images`. `fp32`, `fp16` and `int8` only confirm the extractor's own.
        runtime: `eager`, `onnx` or `openvino`; by default what suits the precision.
        images: For `auto`, the images whose features will be asked for.

    Returns:
        An extractor whose `runtime` and `variant` say what was chosen.
    """
    check_backend(precision, None if runtime == extractor.runtime else runtime)
    if precision != "auto":
        return _with_backend(extractor, precision, runtime)

    image_sets = [images] if isinstance(images, ImageSet) else images
    image_sets = [each for each in image_sets if len(each)]
    if not image_sets:
        raise InputError("the precision 'auto' is chosen on the images of one data set; name one")
    chosen = _fastest(extractor, runtime, image_sets)
    log.info("%s runs as %s %s", chosen.name, chosen.runtime, chosen.variant)
    return chosen


def check_backend(precision: str | None, runtime: str | None) -> None:
    """Refuse a name that is no precision, or no runtime."""
    for option, value, kind in (("precision", precision, Precision), ("runtime", runtime, Runtime)):
        if value is not None and value not in get_args(kind):
            raise InputError(f"unknown {option} {value!r}; {suggest(value, get_args(kind))}")


def backend_options(extractor: Extractor) -> dict[str, Any]:
    """Return the arguments of `accelerate` that make another copy of the model compute alike."""
    return {"precision": "bf16" if extractor.bf16 else None, "runtime": extractor.runtime}


def _with_backend(
    extractor: Extractor, precision: Precision | None, runtime: str | None
) -> Extractor:
    _check_stored_precision(extractor, precision)
    bf16 = extractor.bf16 or precision == "bf16"
    if runtime is None:
        needs_openvino = bf16 and extractor.runtime == "onnx"  # ONNX Runtime has no bfloat16
        runtime = "openvino" if needs_openvino else extractor.runtime
    if runtime == extractor.runtime and bf16 == extractor.bf16:
        return extractor
    _check_is_available(extractor, runtime, bf16=bf16)

    # Only a timm model needs these two imports, which bring torch with them.
    if _is_eager_float32(extractor) and runtime == "eager":
        from trunkhub_export.running.backends.eager import EagerBackend

        device = cast(EagerBackend, extractor.backend).device
        backend = EagerBackend(extractor.module, extractor.provenance, device, bf16=True)
        return extractor.with_backend(backend)
    if _is_eager_float32(extractor):
        from trunkhub_export.writing.traced import traced

        return traced(extractor, runtime, bf16=bf16)

    if extractor.file and extractor.runtime == "onnx" and runtime == "openvino":
        # The file describes itself anew, in case it has been replaced since it was loaded.
        reloaded = openvino_runtime.OpenVinoBackend(extractor.file, bf16=bf16)
        moved = extractor_of_file(reloaded, extractor.folder)
        return moved.with_preprocessing(extractor.preprocessing)
    raise InputError(
        f"{extractor.name} was loaded for the runtime {extractor.runtime}, and cannot move to "
        f"{runtime}; name the model itself"
    )


def _check_stored_precision(extractor: Extractor, precision: Precision | None) -> None:
    """Only an export can change a model to fp16 or int8, and nothing changes it back."""
    current: str = extractor.variant_fields.precision
    if current == "float32" and extractor.bf16:
        current = "bf16"
    asked = "float32" if precision == "fp32" else precision
    if asked not in (None, "bf16", current):
        remedy = "name the model itself"
        if precision != "fp32":
            remedy = f"export it with {as_option(str(precision), True)}"
        raise InputError(f"{extractor.name} computes in {current}, not {precision}; {remedy}")


def _check_is_available(extractor: Extractor, runtime: str, *, bf16: bool) -> None:
    if bf16 and runtime not in ("eager", "openvino"):
        raise InputError(f"the runtime {runtime} has no bf16; only eager and openvino have")
    if runtime != "eager" and not extractor.on_cpu:
        raise InputError(
            f"{extractor.name} can move to the runtime {runtime} only on the CPU; add "
            f"{as_option('device', 'cpu')} or, for a GPU, export it with {as_option('fp16', True)}"
        )
    if runtime == "openvino":
        openvino_runtime.require_openvino(bf16=bf16)


def _is_eager_float32(extractor: Extractor) -> bool:
    return extractor.runtime == "eager" and not extractor.bf16


def _fastest(
    extractor: Extractor, runtime: Runtime | None, image_sets: Sequence[ImageSet]
) -> Extractor:
    fallback = _with_backend(extractor, None, runtime)
    probes = image_sets[0].subset(subsample(len(image_sets[0]), _PROBES))
    num_images = sum(map(len, image_sets))
    faster = None
    if extractor.file and extractor.runtime == "onnx":
        faster = _faster_for_onnx_file(extractor, runtime, probes, num_images)
    elif _is_eager_float32(extractor):
        faster = _faster_for_model(extractor, runtime, probes, num_images)
    return faster or fallback


def _faster_for_onnx_file(
    extractor: Extractor, runtime: Runtime | None, probes: ImageSet, num_images: int
) -> Extractor | None:
    wants_openvino = runtime == "openvino" or (runtime is None and num_images >= FEWEST_IMAGES)
    if not (wants_openvino and extractor.on_cpu and openvino_runtime.has_bf16()):
        return None
    return _try_backend(extractor, "bf16", "openvino", probes, _features(extractor, probes))


def _faster_for_model(
    eager: Extractor, runtime: Runtime | None, probes: ImageSet, num_images: int
) -> Extractor | None:
    """In order of speed: OpenVINO in bf16, eager in bf16, ONNX Runtime, and eager in float32."""
    expected = _features(eager, probes)
    eager_bf16 = None
    if runtime in (None, "eager") and cast("EagerBackend", eager.backend).has_native_bf16:
        candidate = _with_backend(eager, "bf16", "eager")
        if _outputs_match(expected, _features(candidate, probes)):
            eager_bf16 = candidate

    may_export = eager.on_cpu and (
        runtime == "openvino" or (runtime is None and _export_is_worthwhile(eager, num_images))
    )
    if may_export and openvino_runtime.has_bf16():
        openvino_bf16 = _try_backend(eager, "bf16", "openvino", probes, expected)
        if openvino_bf16:
            return openvino_bf16
    if may_export and runtime is None and eager_bf16 is None:
        return _try_backend(eager, None, "onnx", probes, expected)
    return eager_bf16


def _export_is_worthwhile(eager: Extractor, num_images: int) -> bool:
    """Judge by sizes alone. A clock or the cache would let one command give two results."""
    num_weights = sum(parameter.numel() for parameter in eager.module.parameters())
    values_per_image = math.prod(eager.preprocessing.input_size)
    return num_images * values_per_image * num_weights >= LEAST_WORK


def _try_backend(
    extractor: Extractor,
    precision: Precision | None,
    runtime: Runtime,
    probes: ImageSet,
    expected: Floats,
) -> Extractor | None:
    """Return the extractor on that backend, if it works and gives the expected features."""
    try:
        candidate = _with_backend(extractor, precision, runtime)
        if candidate.file:
            actual = _features(candidate, probes)
        else:
            with muted():  # the cache spares a later call from exporting only for this check
                actual = extract(candidate, probes, skip_unreadable=True).values
    except (TrunkhubError, OSError) as error:  # such as no room for the traced graph
        without_remedy = str(error).rsplit("; ", 1)[0]
        log.info("Not using the runtime %s: %s", runtime, without_remedy)
        return None
    return candidate if _outputs_match(expected, actual) else None


def _features(extractor: Extractor, probes: ImageSet) -> Floats:
    """Compute the features of the readable probes, whatever the cache holds."""
    rows: list[Floats] = []
    with muted():
        for _, features in extractor.stream(probes, skip_unreadable=True):
            rows.extend(features)
    return np.array(rows)


def _outputs_match(expected: Floats, actual: Floats) -> bool:
    with np.errstate(invalid="ignore"):
        return len(actual) > 0 and bool(cosines(expected, actual).min() >= LEAST_COSINE)
