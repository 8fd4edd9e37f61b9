"""`export`: write a temporary file, reload it, compare it with the model, and only then name it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack, get_args

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, first_line, suggest
from trunkhub.core.files import OVERWRITE, PathLike, atomic_write, output_file, replacing_only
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
from trunkhub_export.writing import parity
from trunkhub_export.writing.files import write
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
    graph_options = _check_options(path, options)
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
        guard = replacing_only("this export", partial(_holds, graph.info), OVERWRITE)
        guard(path)
        if options["sidecar"]:
            check_sidecar(path)
    limits = parity.limits_for(
        graph_options, len(samples.check), options["min_cosine"], options["min_agreement"]
    )
    log.info("Exporting %s to %s", ref.name, path)
    with atomic_write(path, guard) as tmp:
        graph, result = _write_and_prove(graph, tmp, dataset, samples, limits, options["device"])
    if options["sidecar"]:
        write_sidecar(path, graph.info, graph.head)
    result.settings["file"] = path.name
    store_result(result, ref.folder)
    keep_for_exports(ref.folder, graph.info.weights_hash)
    return result


def _with_imagenet_names(graph: Graph) -> Graph:
    """Store ImageNet's classes in words, as the runtime has no timm to look them up."""
    head = graph.head
    ids = imagenet_ids(len(head.weight)) if head else None
    if head is None or ids is None or head.classes not in (None, tuple(ids)):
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


def _check_options(path: Path, options: ExportOptions) -> GraphOptions:
    """Refuse what cannot work before any slow step, and return what shapes the graph."""
    returns, stages = options["returns"], options["stages"]
    if returns not in get_args(Returns):
        remedy = suggest(returns, get_args(Returns)[:-1])
        raise InputError(f"an export cannot return {returns!r}; {remedy}")
    if options["fp16"] and options["int8"]:
        raise InputError("--fp16 and --int8 exclude each other; choose one")
    if options["int8"] and format_of(path) != "onnx":
        raise InputError("--int8 is for ONNX only; export to an .onnx file")
    if options["preprocess"] and options["dynamic_size"]:
        raise InputError("--preprocess takes images of any size already; drop --dynamic-size")
    if stages is not None and returns != "maps":
        raise InputError("--stage chooses feature maps; add '--returns maps'")
    if options["scores"] and returns in ("logits", "maps"):
        raise InputError(f"--scores come beside embeddings; drop '--returns {returns}'")
    if options["calibration_size"] < FEWEST_FOR_INT8 // 2:
        raise InputError(f"--calibration-size must be at least {FEWEST_FOR_INT8 // 2}")
    if not 0 <= (options["min_cosine"] or 0) <= 1:
        raise InputError(f"--min-cosine must lie between 0 and 1, not {options['min_cosine']}")
    if not 0 <= (options["min_agreement"] or 0) <= 100:
        raise InputError(f"--min-agreement is a percentage, not {options['min_agreement']}")
    if options["int8"] and options["data"] is None:
        raise InputError("--int8 calibrates on images like those it will see; give them as --data")
    resolve_device(options["device"])
    return GraphOptions(
        returns="unit" if returns == "normalized" else returns,
        precision="int8" if options["int8"] else "fp16" if options["fp16"] else "float32",
        preprocess=options["preprocess"],
        dynamic_size=options["dynamic_size"],
        stages=None if stages is None else tuple(stages),
        scores=options["scores"],
    )


def _holds(info: ExportInfo, path: Path) -> bool:
    """A repeated export may replace its own file."""
    old = decode_info(read_metadata(path), path)
    same = ["weights_hash", "options", "preprocessing"]
    # Release 0.1 had no hash of the config, and another fingerprint of the calibration images.
    same += ["config_hash", "calibration"] if old.config_hash else []
    return all(getattr(old, field) == getattr(info, field) for field in same)


def _write_and_prove(
    graph: Graph,
    tmp: Path,
    dataset: Dataset,
    samples: Samples,
    limits: parity.Limits,
    device: Device,
) -> tuple[Graph, Result]:
    """An int8 file that fails its check is tried once more, with all the float layers allowed."""
    written = write(graph, tmp, samples.calibration, limits.cosine)
    try:
        return written, _prove(written, tmp, dataset, samples, limits, device)
    except ExportError:
        if samples.calibration is None:
            raise
    log.info("The int8 file fails its check; trying again with more layers in float")
    written = write(graph, tmp, samples.calibration, floor=1.0)
    return written, _prove(written, tmp, dataset, samples, limits, device)


def _prove(
    graph: Graph,
    tmp: Path,
    dataset: Dataset,
    samples: Samples,
    limits: parity.Limits,
    device: Device,
) -> Result:
    info, options = graph.info, graph.info.options
    extractor = open_export(tmp, None, device)
    try:
        metrics = parity.measure(graph, extractor, samples.check, resolve_device(device, mps=False))
        faults = limits.faults(metrics)
    except (TrunkhubError, RuntimeError, ValueError, AssertionError) as error:
        faults = [first_line(error)]
    if faults:
        remedy = "try another format"
        if options.precision != "float32" or options.preprocess:
            lossy = "preprocess" if options.precision == "float32" else options.precision
            remedy = (
                f"drop --{lossy}, check on your own images with --data, or accept the loss with "
                "a lower --min-cosine or --min-agreement"
            )
        elif options.dynamic_size:
            remedy = "drop --dynamic-size"
        raise ExportError(
            f"the export of {info.model} differs from the model on {dataset.name}, so no file was "
            f"written: {', and '.join(faults)}; {remedy}"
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
