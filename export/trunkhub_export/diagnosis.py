"""`doctor`: what is installed, which devices there are, and which of them really work."""

import platform
import shutil
from importlib import import_module
from pathlib import Path

from trunkhub.core.cache import cache_dir
from trunkhub.core.errors import first_line
from trunkhub.core.hardware import count_gpus, describe_gpus, usable_cores
from trunkhub.formats.results import Record
from trunkhub_export.installation import (
    distribution_clash,
    installed_version,
    is_runtime_alone,
    runtime_clash,
)

FORMAT = 1
_DISTRIBUTIONS = (
    *("trunkhub", "trunkhub-runtime", "torch", "torchvision", "timm", "huggingface-hub", "onnx"),
    *("onnxscript", "onnxruntime", "onnxruntime-gpu", "openvino", "numpy", "pillow", "pyarrow"),
)
_PROBE = Path(__file__).with_name("probe.onnx")
"""One node, y = Conv(x, [[1, 2], [3, 4]]). The runtime has no library that could write it."""


class DoctorReport(Record):
    """What `doctor` found."""

    format: int = FORMAT
    """The version of this record's format."""
    versions: dict[str, str]
    """The versions of Python and of the main libraries."""
    devices: list[str]
    """What PyTorch can compute on."""
    providers: dict[str, str]
    """For each of ONNX Runtime's CPU, CUDA and TensorRT providers: `works`, or why it does not."""
    cache: str
    """The cache folder."""
    problems: list[str]
    """Faults of the installation, each with its remedy. Having no GPU is not one."""


def doctor() -> DoctorReport:
    """Examine this installation. A provider counts as working only once it has run a graph.

    Returns:
        The versions, devices and providers that were found, and any problems.
    """
    versions = {"python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        version = installed_version(name)
        if version:
            versions[name] = version
    problems = [clash for clash in (distribution_clash(), runtime_clash()) if clash]
    devices = [f"cpu: {usable_cores()} cores, {platform.machine()}"]
    providers = {}
    if not is_runtime_alone() and _can_import("torch", problems):
        devices += _torch_gpus(problems)
        _can_import("timm", problems)
        _can_import("onnx", problems)
    if _can_import("onnxruntime", problems):
        providers = _try_providers(problems)
    if shutil.which("nvidia-smi") and not count_gpus():
        devices.append("no GPU is visible, though NVIDIA's tools are: see CUDA_VISIBLE_DEVICES")
    return DoctorReport(
        versions=versions,
        devices=devices,
        providers=providers,
        cache=str(cache_dir()),
        problems=problems,
    )


def _can_import(name: str, problems: list[str]) -> bool:
    try:
        import_module(name)
    except Exception as error:  # a broken installation can raise anything
        problems.append(f"{name} cannot be imported ({first_line(error)}); reinstall it")
        return False
    return True


def _torch_gpus(problems: list[str]) -> list[str]:
    import torch

    gpus = describe_gpus()
    if not gpus and count_gpus():
        problems.append(
            f"there is a GPU, but this PyTorch ({torch.__version__}) cannot use it; "
            "install a build that matches the driver"
        )
    return gpus


def _try_providers(problems: list[str]) -> dict[str, str]:
    from trunkhub_export.running.backends.providers import CPU, CUDA, TENSORRT

    outcomes = {provider: _try_provider(provider) for provider in (CPU, CUDA, TENSORRT)}
    is_for_cpu = is_runtime_alone() and not installed_version("onnxruntime-gpu")
    required = (CPU, CUDA) if count_gpus() and not is_for_cpu else (CPU,)
    for provider in required:
        if outcomes[provider] != "works":
            problems.append(
                f"ONNX Runtime cannot use {provider}: {outcomes[provider]}; "
                "install the onnxruntime-gpu that is built for PyTorch's CUDA version"
            )
    return outcomes


def _try_provider(provider: str) -> str:
    """Run a convolution, which needs cuDNN on a GPU."""
    import numpy as np

    from trunkhub_export.running.backends.providers import open_provider

    try:
        session = open_provider(_PROBE.read_bytes(), provider)
        answer = session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})[0].item()
    except Exception as error:
        return first_line(error)
    return "works" if answer == 10 else f"it computed {answer} in place of 10"
