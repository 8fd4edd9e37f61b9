"""`export`: write a draft, reload it, compare it with the model, and only then name it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trunkhub.console import log
from trunkhub.data.dataset import Dataset
from trunkhub.data.resolver import open_data
from trunkhub.errors import InputError, TrunkhubError, first_line
from trunkhub.files import PathLike, staged
from trunkhub.formats.results import Result, store_result
from trunkhub.hardware import Device
from trunkhub.models.resolver import resolve_model
from trunkhub_export.errors import ExportError
from trunkhub_export.exporting import parity, request
from trunkhub_export.exporting.graphs import Graph, build_graph
from trunkhub_export.exporting.samples import Samples, choose_samples
from trunkhub_export.exporting.writing import write
from trunkhub_export.extractors.loading import open_export
from trunkhub_export.extractors.pytorch import torch_device
from trunkhub_export.metadata import Format, Returns

PROTOCOL_VERSION = 1
_WORRYING_COSINE = 0.9


def export(
    model: PathLike,
    out: PathLike,
    *,
    format: Format | None = None,
    returns: Returns = "embeddings",
    stages: Sequence[int] | None = None,
    preprocess: bool = False,
    dynamic_size: bool = False,
    fp16: bool = False,
    int8: bool = False,
    data: PathLike | Dataset | None = None,
    calibration_size: int = 128,
    min_cosine: float | None = None,
    head: bool = True,
    device: Device = "auto",
    overwrite: bool = False,
) -> Result:
    """Write a model to one self-contained file, and return the stored result of checking it.

    Args:
        model: A catalog or timm name, `hf-hub:owner/name`, a model folder or a run folder.
        out: An `.onnx`, `.pt` (TorchScript) or `.pt2` (`torch.export`) file.
        format: The format, if it should be stated as well as follow from the suffix.
        returns: Pooled `embeddings`, `unit` embeddings, `logits`, or feature `maps`.
        stages: Which feature maps; by default those of timm's `features_only`.
        preprocess: Take uint8 (N, H, W, 3) of any size, and resize and normalise in the graph.
        dynamic_size: Take any height and width that the architecture does.
        fp16: Compute in half precision. The input and the outputs stay float32.
        int8: Quantise an ONNX graph, calibrating on `data`.
        data: Images like those that the file will see. The check falls back on `sample`.
        calibration_size: How many images calibrate int8.
        min_cosine: The least mean cosine with the eager model, in place of the usual one.
        head: Store the classifier in the metadata, for `eval classify` and `eval openset`.
        device: Where to check the file.
        overwrite: Replace a file that is not an earlier run of this same export.
    """
    path = request.export_path(out, format)
    options = request.graph_options(
        path,
        returns=returns,
        stages=stages,
        preprocess=preprocess,
        dynamic_size=dynamic_size,
        fp16=fp16,
        int8=int8,
    )
    request.check_numbers(calibration_size, min_cosine)
    if int8 and data is None:
        raise InputError("--int8 calibrates on images like those it will see; give them as --data")
    torch_device(device)
    ref, dataset = resolve_model(model), open_data("sample" if data is None else data)
    samples = choose_samples(dataset, calibration_size if int8 else None)
    graph = build_graph(ref, options, head)
    if samples.calibration is not None:
        calibration = dataset.record(calibration=samples.calibration)
        graph = replace(graph, info=graph.info.model_copy(update={"calibration": calibration}))
    if not overwrite:
        request.refuse_to_replace(path, graph.info)
    limits = parity.limits_for(options, min_cosine)
    log.info("Exporting %s to %s", ref.name, path)
    with staged(path) as draft:
        graph = write(graph, draft, samples.calibration, limits.cosine)
        result = _prove(graph, draft, dataset, samples, limits, device)
    result.settings["file"] = path.name
    writable = ref.folder is not None and os.access(ref.folder, os.W_OK)
    store_result(result, ref.folder if writable else None)
    return result


def _prove(
    graph: Graph,
    draft: Path,
    dataset: Dataset,
    samples: Samples,
    limits: parity.Limits,
    device: Device,
) -> Result:
    info, options = graph.info, graph.info.options
    extractor = open_export(draft, None, device)
    try:
        metrics = parity.measure(graph, extractor, samples.check, torch_device(device))
        faults = limits.faults(metrics)
    except (TrunkhubError, RuntimeError, ValueError, AssertionError) as error:
        faults = [first_line(error)]
    if faults:
        remedy = "try another format"
        if options.precision != "float32":
            remedy = f"drop --{options.precision}, or accept the loss with a lower --min-cosine"
        elif options.dynamic_size or options.preprocess:
            remedy = "drop --preprocess" if options.preprocess else "drop --dynamic-size"
        raise ExportError(
            f"the export of {info.model} differs from the model on {dataset.name}, so no file was "
            f"written: {', and '.join(faults)}; {remedy}"
        )
    if (worst := metrics["cosine_min"] or 0) < _WORRYING_COSINE:
        log.warning("the worst image keeps a cosine of only %.3f with the eager model", worst)
    used = {name: images for name, images in vars(samples).items() if images is not None}
    return Result(
        protocol="parity",
        protocol_version=PROTOCOL_VERSION,
        model=info.model,
        weights_hash=info.weights_hash,
        runtime=extractor.runtime,
        data=dataset.record(**used),
        settings={
            **options.model_dump(mode="json"),
            "variant": extractor.variant,
            "provider": extractor.provider,
            "min_cosine": limits.cosine,
            **(info.quantisation.model_dump(exclude={"hash"}) if info.quantisation else {}),
        },
        metrics=metrics,
    )
