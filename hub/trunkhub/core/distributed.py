"""The processes that work together, and everything that passes between them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from trunkhub.core.errors import LostRankError, TrunkhubError, describe_os_error
from trunkhub.core.hardware import Device, check_process_count, claim_device, resolve_device

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1
    """The ranks on this machine."""

    def shard(self, count: int) -> slice:
        """Return this rank's part of `count` items. Parts differ in length by one at most."""
        start = count * self.rank // self.world_size
        stop = count * (self.rank + 1) // self.world_size
        return slice(start, stop)

    def gather(self, local: Tensor) -> Tensor:
        """Concatenate every rank's equally shaped tensor. No gradient passes."""
        if self.world_size == 1:
            return local.detach()
        local = local.detach().contiguous()
        parts = [torch.empty_like(local) for _ in range(self.world_size)]
        dist.all_gather(parts, local)
        return torch.cat(parts)

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return tensor

    def average_(self, tensors: list[Tensor]) -> None:
        """Average tensors across ranks in place, in one message."""
        if self.world_size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        mean = self.sum_(flat) / self.world_size
        parts = mean.split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))

    def any(self, *flags: bool) -> list[bool]:
        """Tell which flags are set on some rank. They travel on the CPU, so no GPU waits."""
        if self.world_size == 1:
            return list(flags)
        counts = self.sum_(torch.tensor(flags, dtype=torch.int32))
        return [count > 0 for count in counts.tolist()]

    def collect(self, item: T) -> list[T]:
        """Return every rank's Python object."""
        items = [item] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(items, item)
        return items

    def on_rank_zero(self, function: Callable[[], T]) -> T:
        """Call `function` on the first rank, and give every rank its result or its error."""
        if self.world_size == 1:
            return function()
        outcome: list[Any] = [None]
        if self.rank == 0:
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


def is_main_process() -> bool:
    """Tell whether this is rank 0, or a process alone, before any process group exists."""
    return not launched_ranks() or os.environ["RANK"] == "0"


@contextmanager
def init_distributed(device: Device) -> Iterator[DistributedContext]:
    """Join the ranks that torchrun started, or else work alone."""
    world_size = launched_ranks() or 1
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    check_process_count(device, local_world_size)
    local_rank = os.environ.get("LOCAL_RANK")
    resolved = resolve_device(device, None if local_rank is None else int(local_rank))
    backend = claim_device(resolved)

    # A caller that has set up its own process group keeps it.
    owns_group = world_size > 1 and not dist.is_initialized()
    if owns_group:
        timeout = timedelta(seconds=float(os.environ.get("TRUNKHUB_RANK_TIMEOUT", 1800)))
        dist.init_process_group(backend, timeout=timeout)
    try:
        rank = dist.get_rank() if world_size > 1 else 0
        yield DistributedContext(resolved, rank, world_size, local_world_size)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            raise LostRankError(
                "another rank died or stopped answering; run the same command to resume"
            ) from error
        raise
    # After an error the group is left alone: closing it would wait for ranks that may be dead.
    if owns_group:
        dist.destroy_process_group()
