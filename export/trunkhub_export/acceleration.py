"""Moving an extractor to another precision or runtime, and choosing the fastest that is safe."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np

from trunkhub.core.console import log, muted
from trunkhub.core.errors import InputError, TrunkhubError, suggest
from trunkhub.data.dataset import ImageSet
from trunkhub_export.arrays import Floats, subsample
from trunkhub_export.options import Precision, Runtime
from trunkhub_export.running.backends import openvino_runtime
from trunkhub_export.running.cache import extract
from trunkhub_export.running.extractor import Extractor, FileExtractor
from trunkhub_export.running.similarity import cosines

if TYPE_CHECKING:
    from trunkhub_export.running.backends.eager import EagerExtractor

LEAST_COSINE = 0.999
_PROBES = 8
_FEWEST_IMAGES = 256  # fewer do not repay loading a file a second time
# Images times input values times weights. DINOv2-small reaches it with 750 images of 224 pixels,
# which take about a minute on two cores: then the faster runtime repays the time to export.
_LEAST_WORK = 2.5e15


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
    check_path(precision, None if runtime == extractor.runtime else runtime)
    if precision != "auto":
        return _moved(extractor, precision, runtime)
    sets = [each for each in ([images] if isinstance(images, ImageSet) else images) if len(each)]
    if not sets:
        raise InputError("the precision 'auto' is chosen on the images of one data set; name one")
    chosen = _fastest(extractor, runtime, sets)
    log.info("%s runs as %s %s", chosen.name, chosen.runtime, chosen.variant)
    return chosen


def check_path(precision: str | None, runtime: str | None) -> None:
    for option, value, kind in (("precision", precision, Precision), ("runtime", runtime, Runtime)):
        if value is not None and value not in get_args(kind):
            raise InputError(f"unknown {option} {value!r}; {suggest(value, get_args(kind))}")


def path_of(extractor: Extractor) -> dict[str, Any]:
    """Return the arguments of `accelerate` that make another copy of the model compute alike."""
    return {"precision": "bf16" if extractor.bf16 else None, "runtime": extractor.runtime}


def _moved(extractor: Extractor, precision: Precision | None, runtime: str | None) -> Extractor:
    name, own = extractor.name, extractor.variant.split("+")[0].partition("-")[0]
    if precision not in (None, "bf16", own.replace("float32", "fp32")):
        remedy = "name the model itself" if precision == "fp32" else f"export it with --{precision}"
        raise InputError(f"{name} computes in {own}, not {precision}; {remedy}")
    bf16 = extractor.bf16 or precision == "bf16"
    runtime = runtime or ("openvino" if bf16 and extractor.runtime == "onnx" else extractor.runtime)
    if (runtime, bf16) == (extractor.runtime, extractor.bf16):
        return extractor
    if bf16 and runtime not in ("eager", "openvino"):
        raise InputError(f"the runtime {runtime} has no bf16; only eager and openvino have")
    if runtime != "eager" and not extractor.on_cpu:
        raise InputError(
            f"{name} can move to the runtime {runtime} only on the CPU; add --device cpu or, for "
            "a GPU, export it with --fp16"
        )
    if runtime == "openvino":
        openvino_runtime.require_openvino(bf16=bf16)
    if _is_plain_model(extractor):
        eager = cast("EagerExtractor", extractor)
        if runtime == "eager":
            return eager.in_bf16()
        from trunkhub_export.writing.traced import TracedExtractor

        return TracedExtractor(eager, runtime, bf16=bf16)
    if not (_is_onnx_file(extractor) and runtime == "openvino"):
        raise InputError(
            f"{name} was loaded for the runtime {extractor.runtime}, and cannot move to {runtime}; "
            "name the model itself"
        )
    source = cast(FileExtractor, extractor)
    twin = openvino_runtime.OpenVinoExtractor(source.path, source.folder, bf16=bf16)
    return twin.with_preprocessing(source.preprocessing)


def _is_plain_model(extractor: Extractor) -> bool:
    return extractor.runtime == "eager" and not extractor.bf16


def _is_onnx_file(extractor: Extractor) -> bool:
    return isinstance(extractor, FileExtractor) and extractor.runtime == "onnx"


def _fastest(extractor: Extractor, runtime: Runtime | None, sets: list[ImageSet]) -> Extractor:
    best = _moved(extractor, None, runtime)
    probes = sets[0].subset(subsample(len(sets[0]), _PROBES))
    if _is_onnx_file(extractor):
        is_wanted = runtime == "openvino" or (not runtime and sum(map(len, sets)) >= _FEWEST_IMAGES)
        if is_wanted and extractor.on_cpu and openvino_runtime.has_bf16():
            return _tried(extractor, "bf16", "openvino", probes, _run(extractor, probes)) or best
    elif _is_plain_model(extractor):
        return _fastest_for_model(cast("EagerExtractor", extractor), best, runtime, probes, sets)
    return best


def _fastest_for_model(
    eager: "EagerExtractor",
    best: Extractor,
    runtime: Runtime | None,
    probes: ImageSet,
    sets: list[ImageSet],
) -> Extractor:
    """In order of speed: OpenVINO in bf16, eager in bf16, ONNX Runtime, and eager in float32."""
    expected = _run(eager, probes)
    if runtime in (None, "eager") and eager.has_bf16:
        twin = eager.in_bf16()
        if _holds(expected, _run(twin, probes)):
            best = twin
    if not eager.on_cpu or runtime in ("eager", "onnx"):
        return best
    if runtime is None and not _repays_export(eager, sets):
        return best
    paths: list[tuple[Precision | None, Runtime]] = []
    if openvino_runtime.has_bf16():
        paths.append(("bf16", "openvino"))
    if not runtime and not best.bf16:
        paths.append((None, "onnx"))
    for path in paths:
        traced = _tried(eager, *path, probes, expected)
        if traced:
            return traced
    return best


def _repays_export(eager: "EagerExtractor", sets: list[ImageSet]) -> bool:
    """Judge by sizes alone. A clock or the cache would let one command give two results."""
    weights = sum(parameter.numel() for parameter in eager.module.parameters())
    values = math.prod(eager.preprocessing.input_size)
    return sum(map(len, sets)) * values * weights >= _LEAST_WORK


def _tried(
    extractor: Extractor,
    precision: Precision | None,
    runtime: Runtime,
    probes: ImageSet,
    expected: Floats,
) -> Extractor | None:
    """The cache spares a later call from tracing only for this check. A file is always run."""
    try:
        twin = _moved(extractor, precision, runtime)
        with muted():
            found = (
                _run(twin, probes)
                if isinstance(twin, FileExtractor)
                else extract(twin, probes, skip_unreadable=True).values
            )
    except (TrunkhubError, OSError) as error:  # such as no room for the traced graph
        log.info("Not using the runtime %s: %s", runtime, str(error).rsplit("; ", 1)[0])
        return None
    return twin if _holds(expected, found) else None


def _run(extractor: Extractor, probes: ImageSet) -> Floats:
    """Return the features of the readable probes."""
    with muted():
        rows = [row for _, found in extractor.stream(probes, skip_unreadable=True) for row in found]
    return np.array(rows)


def _holds(expected: Floats, found: Floats) -> bool:
    with np.errstate(invalid="ignore"):
        return len(found) > 0 and bool(cosines(expected, found).min() >= LEAST_COSINE)
