"""Checking what an export was asked to be, before any slow work."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from trunkhub.errors import InputError, suggest
from trunkhub.files import PathLike, output_file
from trunkhub_export.exporting.samples import FEWEST_FOR_INT8
from trunkhub_export.metadata import (
    SUFFIXES,
    ExportInfo,
    Format,
    GraphOptions,
    Returns,
    decode_info,
    format_of,
    read_entries,
)


def export_path(out: PathLike, format: Format | None) -> Path:
    """Check the file's name, whose suffix is how its format is told later."""
    if format is None:
        return output_file(out, *SUFFIXES.values())
    if format not in SUFFIXES:
        raise InputError(f"unknown format {format!r}; {suggest(format, SUFFIXES)}")
    return output_file(out, SUFFIXES[format])


def graph_options(
    path: Path,
    *,
    returns: Returns,
    stages: Sequence[int] | None,
    preprocess: bool,
    dynamic_size: bool,
    fp16: bool,
    int8: bool,
) -> GraphOptions:
    if returns not in get_args(Returns):
        raise InputError(
            f"an export cannot return {returns!r}; {suggest(returns, get_args(Returns))}"
        )
    if fp16 and int8:
        raise InputError("--fp16 and --int8 exclude each other; choose one")
    if int8 and format_of(path) != "onnx":
        raise InputError("--int8 is for ONNX only; export to an .onnx file")
    if preprocess and dynamic_size:
        raise InputError("--preprocess takes images of any size already; drop --dynamic-size")
    if stages is not None and returns != "maps":
        raise InputError("--stage chooses feature maps; add '--returns maps'")
    return GraphOptions(
        returns=returns,
        precision="int8" if int8 else "fp16" if fp16 else "float32",
        preprocess=preprocess,
        dynamic_size=dynamic_size,
        stages=None if stages is None else tuple(stages),
    )


def refuse_to_replace(path: Path, info: ExportInfo) -> None:
    """Let a repeated export replace its own file, and nothing else."""
    if not path.exists():
        return
    with suppress(InputError):
        old = decode_info(read_entries(path), path)
        same = ("weights_hash", "options", "preprocessing", "calibration")
        if all(getattr(old, field) == getattr(info, field) for field in same):
            return
    raise InputError(
        f"{path} exists and is not this export; choose another name, or add --overwrite"
    )


def check_numbers(calibration_size: int, min_cosine: float | None) -> None:
    if calibration_size < FEWEST_FOR_INT8 // 2:
        raise InputError(f"--calibration-size must be at least {FEWEST_FOR_INT8 // 2}")
    if min_cosine is not None and not 0 <= min_cosine <= 1:
        raise InputError(f"--min-cosine must lie between 0 and 1, not {min_cosine}")
