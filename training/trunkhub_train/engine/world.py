"""The processes that train together, and everything that passes between them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from trunkhub.errors import InputError, LostRankError, TrunkhubError, describe_os_error
from trunkhub.hardware import Device, torch_device_type

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1
    """The ranks on this machine."""

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def shard(self, count: int) -> slice:
        """Return this rank's part of `count` items. Parts differ in length by one at most."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, local: Tensor) -> Tensor:
        """Concatenate every rank's equally shaped tensor. No gradient passes."""
        if self.size == 1:
            return local.detach()
        local = local.detach().contiguous()
        parts = [torch.empty_like(local) for _ in range(self.size)]
        dist.all_gather(parts, local)
        return torch.cat(parts)

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def average_(self, tensors: list[Tensor]) -> None:
        """Average tensors across ranks in place, in one message."""
        if self.size > 1:
            flat = self.sum_(torch.cat([tensor.flatten() for tensor in tensors])) / self.size
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def any(self, *flags: bool) -> list[bool]:
        """Tell which flags are set on some rank. Hosts talk directly, so no GPU waits."""
        if self.size == 1:
            return list(flags)
        return [count > 0 for count in self.sum_(torch.tensor(flags, dtype=torch.int32)).tolist()]

    def collect(self, item: T) -> list[T]:
        """Return every rank's Python object."""
        items = [item] * self.size
        if self.size > 1:
            dist.all_gather_object(items, item)
        return items

    def on_leader(self, function: Callable[[], T]) -> T:
        """Call `function` on the first rank, and give every rank its result or its error."""
        if self.size == 1:
            return function()
        outcome: list[Any] = [None]
        if self.is_leader:
            try:
                outcome = [function()]
            except TrunkhubError as error:
                outcome = [error]
            except OSError as error:
                outcome = [TrunkhubError(describe_os_error(error))]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], TrunkhubError):
            raise outcome[0]
        return outcome[0]


def launched_ranks() -> int | None:
    """Return the number of ranks if torchrun started this process."""
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE"} <= set(os.environ) else None


def check_gpus(device: Device, processes: int) -> None:
    if torch_device_type(device) == "cuda" and processes > torch.cuda.device_count():
        raise InputError(
            f"{processes} processes need as many GPUs, but there are {torch.cuda.device_count()}; "
            "start fewer, or set device=cpu"
        )


@contextmanager
def join(device: Device) -> Iterator[World]:
    """Join the ranks that torchrun started, or else train alone."""
    size, local_size = launched_ranks() or 1, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    check_gpus(device, local_size)
    place = torch.device(torch_device_type(device))
    if place.type == "cuda":
        place = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
        torch.cuda.set_device(place)
    ours = size > 1 and not dist.is_initialized()
    if ours:
        patience = timedelta(seconds=float(os.environ.get("TRUNKHUB_RANK_TIMEOUT", 1800)))
        backend = "cpu:gloo,cuda:nccl" if place.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=patience)
    try:
        yield World(place, dist.get_rank() if size > 1 else 0, size, local_size)
    except torch.OutOfMemoryError as error:
        raise TrunkhubError(
            "the device is out of memory; set or lower micro_batch_size, which keeps the whole "
            "batch's loss, and run the command again"
        ) from error
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            raise LostRankError(
                "another rank died or stopped answering; run the same command to resume"
            ) from error
        raise
    # After an error the group is left alone: closing it would wait for ranks that may be dead.
    if ours:
        dist.destroy_process_group()
