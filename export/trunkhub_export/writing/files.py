"""Writing a graph in any format."""

import hashlib
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import timm
import torch

from trunkhub.core.errors import TrunkhubError, as_option, first_line
from trunkhub.data.dataset import ImageSet
from trunkhub_export.errors import ExportError
from trunkhub_export.metadata import Quantisation, encode_metadata, format_of
from trunkhub_export.options import Format
from trunkhub_export.writing import onnx_graph, programs
from trunkhub_export.writing.graphs import Graph, quietly
from trunkhub_export.writing.int8.activations import CalibrationBatches
from trunkhub_export.writing.int8.quantise import quantise
from trunkhub_export.writing.pixels import Pixels


def write_file(
    graph: Graph, tmp: Path, calibration: ImageSet | None = None, min_cosine: float = 0
) -> Graph:
    """Write the file that `tmp` names, and return `graph` with what its metadata says.

    With `calibration` images it is quantised to int8, aiming at a mean cosine of `min_cosine`.
    """
    info = graph.info
    format = format_of(tmp)
    pixels = Pixels(info.preprocessing) if info.options.preprocess else None
    if format == "onnx":
        graph = _write_onnx(graph, pixels, tmp, calibration, min_cosine)
    else:
        write_program = programs.write_pt2 if format == "pt2" else programs.write_torchscript
        with _explaining_failure(graph, format):
            write_program(graph, pixels, tmp, encode_metadata(info, graph.head))
    _refuse_local_paths(tmp)
    return graph


def _write_onnx(
    graph: Graph, pixels: Pixels | None, tmp: Path, calibration: ImageSet | None, min_cosine: float
) -> Graph:
    with _explaining_failure(graph, "onnx"):
        model = onnx_graph.trace(graph)
        if graph.info.options.precision == "fp16":
            model = onnx_graph.to_fp16(model)
    if calibration is not None:
        batches = CalibrationBatches(calibration, graph.info.preprocessing)
        quantised = quantise(model, batches, min_cosine, with_scores=graph.info.options.scores)
        model = quantised.model
        record = Quantisation(
            hash=hashlib.sha256(model.SerializeToString()).hexdigest(),
            int8_layers=quantised.int8_layers,
            float_layers=quantised.float_layers,
        )
        graph = replace(graph, info=graph.info.model_copy(update={"quantisation": record}))
    with _explaining_failure(graph, "onnx"):
        if pixels is not None:
            model = onnx_graph.with_preprocessing(model, pixels)
        onnx_graph.save(model, tmp, encode_metadata(graph.info, graph.head))
    return graph


@contextmanager
def _explaining_failure(graph: Graph, format: Format) -> Iterator[None]:
    """Turn the many pages of an exporter's failure into its first cause."""
    try:
        with quietly():
            yield
    except (TrunkhubError, OSError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        remedy = "try another format"
        if graph.info.options.dynamic_size:
            remedy = f"drop {as_option('dynamic_size')}"
        raise ExportError(
            f"cannot export {graph.info.model} as {format}: {first_line(cause)}; {remedy}"
        ) from error


def _refuse_local_paths(tmp: Path) -> None:
    """Catch a debug record that a newer PyTorch adds. No format here compresses its contents."""
    folders = [Path(module.__file__ or "").parent for module in (torch, timm)]
    with tmp.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for folder in [*folders, Path(__file__).parent]:
            if content.find(bytes(folder)) >= 0:
                raise ExportError(
                    f"PyTorch {torch.__version__} left the local path {folder} in the export, "
                    "so no file was written; try another format"
                )
