"""The one place that knows about devices: resolving, seeding, autocast and counting them.

Importing this module does not import torch.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, get_args

from trunkhub.core.errors import InputError, suggest

if TYPE_CHECKING:
    import torch

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
GPU: Device = "cuda"
MPS: Device = "mps"
"""The GPU of Apple silicon."""

# These are the numbers of two `mallopt` parameters in glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def check_device(device: str) -> None:
    if device not in get_args(Device):
        raise InputError(f"unknown device {device!r}; {suggest(device, get_args(Device))}")


def resolve_device(device: Device, index: int | None = None, *, mps: bool = True) -> torch.device:
    """Return the device to compute on. A GPU that is asked for and absent is an error.

    `auto` takes CUDA, else MPS, else the CPU. It passes MPS over if `mps` is false, and in one of
    several ranks.
    """
    import torch

    check_device(device)
    if device in ("auto", GPU) and torch.cuda.is_available():
        return torch.device(GPU, torch.cuda.current_device() if index is None else index)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    wants_mps = device == MPS or (device == "auto" and mps and ranks == 1)
    if wants_mps and torch.backends.mps.is_available():
        _check_single_process(ranks)
        return torch.device(MPS, 0)
    if device in (GPU, MPS):
        kind = "GPU" if device == GPU else "Apple GPU"
        raise InputError(f"device {device!r} was asked for, but PyTorch finds no {kind}; use 'cpu'")
    return torch.device("cpu")


def is_mps(device: torch.device | str) -> bool:
    """Tell whether this is Apple's GPU, which has no float64 and serves one process."""
    return str(device).partition(":")[0] == MPS


def _check_single_process(processes: int) -> None:
    if processes > 1:
        raise InputError(f"{processes} processes cannot share 'mps'; start one, or use 'cpu'")


def check_process_count(device: Device, processes: int) -> None:
    """Refuse more processes than there are GPUs for."""
    import torch

    if device == MPS:
        _check_single_process(processes)
    if resolve_device(device, 0).type == GPU and processes > torch.cuda.device_count():
        raise InputError(
            f"{processes} processes need as many GPUs, but there are {torch.cuda.device_count()}; "
            "start fewer, or use the device 'cpu'"
        )


def claim_device(device: torch.device) -> str:
    """Make `device` this process's current one, and return the process-group backend for it."""
    import torch

    if device.type != GPU:
        return "gloo"
    torch.cuda.set_device(device)
    return "gloo" if sys.platform == "win32" else "cpu:gloo,cuda:nccl"  # Windows has no NCCL


def seed_generators(device: torch.device, stream: str, *keys: int) -> None:
    """Seed the CPU's generator and the device's from a stream's name and some counters."""
    import torch

    from trunkhub.core.randomness import random_seed

    seed = random_seed(stream, *keys)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device.type).manual_seed(seed)


@contextmanager
def training_state(device: torch.device) -> Iterator[None]:
    """Enable gradients and cuDNN's autotuner, then restore those and the random generators."""
    import torch

    before = torch.backends.cudnn.benchmark
    devices = [] if device.type == "cpu" else [device]
    torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
            yield
    finally:
        torch.backends.cudnn.benchmark = before


def autocast_dtype(precision: Precision, device: torch.device) -> torch.dtype | None:
    """Return the reduced precision to compute in, or None for float32."""
    import torch

    if precision == "auto" and device.type == GPU:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto" and device.type == "cpu" and has_native_bf16():
        precision = "bf16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)


def has_native_bf16() -> bool:
    """Tell whether the CPU computes in bfloat16. Emulating it is slower than float32."""
    import torch

    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def unfuse_attention(model: torch.nn.Module) -> None:
    """On a CPU in bfloat16, a ViT is a fifth faster with timm's plain attention."""
    for module in model.modules():
        if getattr(module, "fused_attn", False):
            module.fused_attn = False  # type: ignore[assignment]


def autocast(
    device: torch.device, dtype: torch.dtype | None, *, cache: bool = True
) -> torch.autocast:
    """With `cache`, a layer that runs twice sums its two gradients in the reduced precision."""
    import torch

    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=cache)


@contextmanager
def without_tf32(device: torch.device | None = None) -> Iterator[None]:
    """Compute in full float32, so that features agree between devices. None stands for any."""
    import torch

    cudnn: Any = torch.backends.cudnn
    may_be_gpu = device is None or device.type == GPU
    switches = [cudnn.conv, torch.backends.cuda.matmul] if may_be_gpu else []
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def peak_memory(device: torch.device) -> int | None:
    """Return the most bytes that this process has held on its device. None on a Windows CPU."""
    import torch

    if device.type == GPU:
        return torch.cuda.max_memory_reserved(device)
    if is_mps(device):
        return torch.mps.driver_allocated_memory()  # which includes what it has freed and keeps
    if sys.platform == "win32":
        return None
    import resource

    # macOS reports bytes, and Linux kibibytes.
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def describe_gpus() -> list[str]:
    """Name each GPU that PyTorch can use, with its memory."""
    import torch

    if torch.backends.mps.is_available():
        return [f"mps: Apple GPU, {torch.mps.recommended_max_memory() / 2**30:.0f} GiB"]
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = map(torch.cuda.get_device_properties, range(count))
    return [f"cuda:{i}: {c.name}, {c.total_memory / 2**30:.0f} GiB" for i, c in enumerate(cards)]


def count_gpus() -> int:
    """Ask the CUDA driver itself, which needs no torch and honours `CUDA_VISIBLE_DEVICES`."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def usable_cores() -> int:
    """Count the cores that this process may run on, which a scheduler may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def compute_threads() -> int:
    """Count the threads to compute on: `OMP_NUM_THREADS`, as for PyTorch, else the usable cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) else usable_cores()


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, which it otherwise maps and zeroes anew in every step.

    This lasts for the whole process, so only the command line calls it.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
