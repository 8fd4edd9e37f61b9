"""Choosing devices and counting cores. Importing this module does not import torch."""

import os
from typing import Literal, get_args

from trunkhub.errors import InputError, suggest

Device = Literal["auto", "cpu", "cuda"]


def check_device(device: str) -> None:
    if device not in get_args(Device):
        raise InputError(f"unknown device {device!r}; {suggest(device, get_args(Device))}")


def torch_device_type(device: Device) -> Literal["cpu", "cuda"]:
    """Resolve `device` for PyTorch. Asking for CUDA without a GPU is an error."""
    import torch

    check_device(device)
    if device != "cpu" and torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise InputError("device 'cuda' was asked for, but PyTorch finds no GPU; use 'cpu'")
    return "cpu"


def usable_cores() -> int:
    """Count the cores that this process may run on, which a scheduler may have narrowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
