"""What the loss modules exchange under `torch.distributed`. Alone, nothing is exchanged."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def gather_rows(*tensors: Tensor) -> list[Tensor]:
    """Return each tensor with the rows of every rank. Ranks may hold different numbers of rows.

    The gradient is right for a loss that every rank computes alike, under DDP's averaging.
    """
    if not is_distributed():
        return list(tensors)
    own_count = torch.tensor([len(tensors[0])], device=tensors[0].device)
    counts = torch.cat(_all_gather(own_count)).tolist()
    return [_GatherRows.apply(tensor, counts) for tensor in tensors]


@torch.no_grad()
def copy_from_first_rank(module: nn.Module) -> None:
    for parameter in module.parameters():
        dist.broadcast(parameter, src=0)


def _all_gather(local: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(local) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, local)
    return parts


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, counts: list[int]) -> Tensor:
        start = sum(counts[: dist.get_rank()])
        ctx.own_rows = slice(start, start + len(local))
        padded = local.new_zeros(max(counts), *local.shape[1:])
        padded[: len(local)] = local
        parts = zip(_all_gather(padded), counts, strict=True)
        return torch.cat([part[:count] for part, count in parts])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        # The ranks' slices have to be summed, where DDP will average them.
        return grad[ctx.own_rows] * dist.get_world_size(), None
