"""`export`: write a temporary file, reload it, compare it with the model, and only then name it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack, get_args

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, as_option, first_line, suggest
from trunkhub.core.files import PathLike, atomic_write, output_file, replacing_only
from trunkhub.core.hardware import Device, resolve_device
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import Dataset
from trunkhub.data.resolver import bundled_sample, open_data
from trunkhub.formats.exports import read_metadata
from trunkhub.formats.results import Result, store_result
from trunkhub.formats.trained_on import keep_for_exports
from trunkhub.models.resolver import resolve_model
from trunkhub_export.errors import ExportError
from trunkhub_export.metadata import (
    SUFFIXES,
    ExportInfo,
    GraphOptions,
    decode_info,
    format_of,
)
from trunkhub_export.options import ExportOptions, Format, Returns
from trunkhub_export.running.classes import class_names, imagenet_ids
from trunkhub_export.running.loading import open_export
from trunkhub_export.variant import StoredPrecision
from trunkhub_export.writing import parity
from trunkhub_export.writing.files import write_file
from trunkhub_export.writing.graphs import Graph, build_graph
from trunkhub_export.writing.samples import FEWEST_FOR_INT8, Samples, choose_samples
from trunkhub_export.writing.sidecar import check_sidecar, write_sidecar

PROTOCOL_VERSION = 1


def export(model: PathLike, out: PathLike, **options: Unpack[ExportOptions]) -> Result:
    """Write a model to one self-contained file, after checking it against the eager model.

    Args:
        model: A catalog or timm name, `hf-hub:owner/name`, a model folder or a run folder.
        out: An `.onnx`, `.pt` (TorchScript) or `.pt2` (`torch.export`) file.
        **options: What the file takes and returns, and how it is checked. See `ExportOptions`.

    Returns:
        The stored result of the parity check.
    """
    options = with_defaults(ExportOptions, options)
    path = _export_path(out, options["format"])
    _check_options(path, options)
    graph_options = _graph_options(options)

    ref = resolve_model(model)
    dataset = open_data(bundled_sample() if options["data"] is None else options["data"])
    samples = choose_samples(dataset, options["calibration_size"] if options["int8"] else None)
    graph = build_graph(
        ref, graph_options, options["head"], options["image_size"], options["crop_mode"]
    )
    graph = _with_imagenet_names(graph)
    if samples.calibration is not None:
        calibration = dataset.record(calibration=samples.calibration)
        graph = replace(graph, info=graph.info.model_copy(update={"calibration": calibration}))

    guard = None
    if not options["overwrite"]:
        remedy = f"add {as_option('overwrite', True)}"
        guard = replacing_only("this export", partial(_is_same_export, graph.info), remedy)
        guard(path)
        if options["sidecar"]:
            check_sidecar(path)

    limits = parity.limits_for(
        graph_options, len(samples.check), options["min_cosine"], options["min_agreement"]
    )
    log.info("Exporting %s to %s", ref.name, path)
    with atomic_write(path, guard) as tmp:
        graph, result = _write_and_check(graph, tmp, dataset, samples, limits, options["device"])
    if options["sidecar"]:
        write_sidecar(path, graph.info, graph.head)
    result.settings["file"] = path.name
    store_result(result, ref.folder)
    keep_for_exports(ref.folder, graph.info.weights_hash)
    return result


def _with_imagenet_names(graph: Graph) -> Graph:
    """Store ImageNet's classes in words, as the runtime has no timm to look them up."""
    head = graph.head
    if head is None:
        return graph
    ids = imagenet_ids(len(head.weight))
    if ids is None or head.classes not in (None, tuple(ids)):
        return graph
    info = graph.info.model_copy(update={"classes": tuple(class_names(head))})
    return replace(graph, info=info)


def _export_path(out: PathLike, format: Format | None) -> Path:
    """Check the file's name, whose suffix is how its format is told later."""
    if format is None:
        return output_file(out, *SUFFIXES.values())
    if format not in SUFFIXES:
        raise InputError(f"unknown format {format!r}; {suggest(format, SUFFIXES)}")
    return output_file(out, SUFFIXES[format])


def _check_options(path: Path, options: ExportOptions) -> None:
    """Refuse what cannot work, before any slow step."""
    returns = options["returns"]
    int8 = as_option("int8")
    if returns not in get_args(Returns):
        remedy = suggest(returns, get_args(Returns))
        raise InputError(f"an export cannot return {returns!r}; {remedy}")
    if options["fp16"] and options["int8"]:
        raise InputError(f"{as_option('fp16')} and {int8} exclude each other; choose one")
    if options["int8"] and format_of(path) != "onnx":
        raise InputError(f"{int8} is for ONNX only; export to an .onnx file")
    if options["preprocess"] and options["dynamic_size"]:
        raise InputError(
            f"{as_option('preprocess')} takes images of any size already; "
            f"drop {as_option('dynamic_size')}"
        )
    if options["stages"] is not None and returns != "maps":
        stages = as_option("stages", flag="--stage")
        raise InputError(f"{stages} chooses feature maps; add {as_option('returns', 'maps')}")
    if options["scores"] and returns in ("logits", "maps"):
        raise InputError(
            f"{as_option('scores')} come beside embeddings; drop {as_option('returns', returns)}"
        )

    if options["calibration_size"] < FEWEST_FOR_INT8 // 2:
        raise InputError(f"{as_option('calibration_size')} must be at least {FEWEST_FOR_INT8 // 2}")
    min_cosine = options["min_cosine"]
    if min_cosine is not None and not 0 <= min_cosine <= 1:
        raise InputError(f"{as_option('min_cosine')} must lie between 0 and 1, not {min_cosine}")
    min_agreement = options["min_agreement"]
    if min_agreement is not None and not 0 <= min_agreement <= 100:
        raise InputError(f"{as_option('min_agreement')} is a percentage, not {min_agreement}")
    if options["int8"] and options["data"] is None:
        raise InputError(
            f"{int8} calibrates on images like those it will see; give them as {as_option('data')}"
        )
    resolve_device(options["device"])


def _graph_options(options: ExportOptions) -> GraphOptions:
    """Return the options that shape the graph, as its file stores them."""
    returns = options["returns"]
    stages = options["stages"]
    precision: StoredPrecision = "float32"
    if options["int8"]:
        precision = "int8"
    elif options["fp16"]:
        precision = "fp16"
    return GraphOptions(
        returns="unit" if returns == "normalized" else returns,
        precision=precision,
        preprocess=options["preprocess"],
        dynamic_size=options["dynamic_size"],
        stages=None if stages is None else tuple(stages),
        scores=options["scores"],
    )


def _is_same_export(info: ExportInfo, path: Path) -> bool:
    """A repeated export may replace its own file."""
    stored = decode_info(read_metadata(path), path)
    return (
        stored.identity == info.identity
        and stored.options == info.options
        and stored.preprocessing == info.preprocessing
        and stored.calibration == info.calibration
    )


def _write_and_check(
    graph: Graph,
    tmp: Path,
    dataset: Dataset,
    samples: Samples,
    limits: parity.Limits,
    device: Device,
) -> tuple[Graph, Result]:
    """An int8 file that fails its check is tried once more, with all the float layers allowed."""
    written = write_file(graph, tmp, samples.calibration, limits.cosine)
    try:
        return written, _check_parity(written, tmp, dataset, samples, limits, device)
    except ExportError:
        if samples.calibration is None:
            raise
    log.info("The int8 file fails its check; trying again with more layers in float")
    written = write_file(graph, tmp, samples.calibration, min_cosine=1.0)
    return written, _check_parity(written, tmp, dataset, samples, limits, device)


def _check_parity(
    graph: Graph,
    tmp: Path,
    dataset: Dataset,
    samples: Samples,
    limits: parity.Limits,
    device: Device,
) -> Result:
    info = graph.info
    options = info.options
    extractor = open_export(tmp, device)
    try:
        metrics = parity.measure(graph, extractor, samples.check, resolve_device(device, mps=False))
        faults = limits.faults(metrics)
    except (TrunkhubError, RuntimeError, ValueError, AssertionError) as error:
        faults = [first_line(error)]
    if faults:
        raise ExportError(
            f"the export of {info.model} differs from the model on {dataset.name}, so no file was "
            f"written: {', and '.join(faults)}; {_remedy(options)}"
        )
    used = {name: images for name, images in vars(samples).items() if images is not None}
    return Result(
        protocol="parity",
        protocol_version=PROTOCOL_VERSION,
        model=info.model,
        weights_hash=info.weights_hash,
        config_hash=info.config_hash,
        runtime=extractor.runtime,
        data=dataset.record(**used),
        settings={
            **options.model_dump(mode="json", exclude=set() if options.scores else {"scores"}),
            "variant": extractor.variant,
            "provider": extractor.provider,
            "min_cosine": limits.cosine,
            **(info.quantisation.model_dump(exclude={"hash"}) if info.quantisation else {}),
        },
        metrics=metrics,
    )


def _remedy(options: GraphOptions) -> str:
    """Say what to change after a failed check."""
    if options.precision != "float32" or options.preprocess:
        lossy = "preprocess" if options.precision == "float32" else options.precision
        return (
            f"drop {as_option(lossy)}, check on your own images with {as_option('data')}, or "
            f"accept the loss with a lower {as_option('min_cosine')} or "
            f"{as_option('min_agreement')}"
        )
    return f"drop {as_option('dynamic_size')}" if options.dynamic_size else "try another format"
