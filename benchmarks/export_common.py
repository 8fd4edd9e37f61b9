"""What the export benchmarks share: their models, their exported files and their clock."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trunkhub.core.cache import cache_location

MODELS = ("resnet18.a1_in1k", "resnet50.a1_in1k")


def parser(description: str | None, data: str) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", help=data)
    arguments.add_argument("--models", nargs="+", default=MODELS)
    arguments.add_argument(
        "--work",
        type=Path,
        default=cache_location("benchmarks"),
        help="where exported files are kept between runs; empty it after changing the exporter",
    )
    return arguments


def exported(model: str, work: Path, kind: str, data: str) -> Path:
    """Return a `float32`, `fp16`, `int8` or `preprocess` ONNX file, exporting it if need be."""
    import trunkhub_export

    path = work / f"{Path(model).name}-{Path(data).name}-{kind}.onnx"
    if not path.exists():
        options: dict[str, Any] = {} if kind == "float32" else {kind: True}
        trunkhub_export.export(model, path, data=data, **options)
    return path


def race(
    runners: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1, *, warm: bool = False
) -> dict[str, float]:
    """Return each runner's median seconds a call. Taking turns spreads any drift evenly."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for run in () if warm else runners.values():
        run()
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(0.1)  # lets the threads of the runner before stop spinning
            for _ in range(calls):
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
