"""The gradient of one batch's loss, whatever ranks and micro-batches the batch is spread over.

A per-sample loss is a mean, so each piece is differentiated alone. Any other loss needs the whole
batch: every rank gathers all features, differentiates the loss down to them, and carries its own
slice of that gradient on through the backbone. With micro-batches the first pass keeps no graph,
and each is encoded again with the same random state.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trunkhub.data.randomness import random_seed
from trunkhub_train.engine.batches import Inputs
from trunkhub_train.engine.norms import RunningStatistics
from trunkhub_train.engine.world import World

Loss = Callable[[list[Tensor], Tensor], tuple[Tensor, Tensor]]
"""Maps the encoder's outputs and their targets to a loss and a vector of figures to log."""


def seed_generators(device: torch.device, stream: str, *keys: int) -> None:
    seed = random_seed(stream, *keys)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Gradients:
    def __init__(
        self, encoder: nn.Module, world: World, micro_batch_size: int | None, *, per_sample: bool
    ) -> None:
        self._world, self._limit, self._per_sample = world, micro_batch_size, per_sample
        self._statistics = RunningStatistics(encoder)
        self._encoder = encoder if world.size == 1 else _data_parallel(encoder)

    def __call__(self, inputs: Inputs, loss: Loss, keys: tuple[int, ...]) -> Tensor:
        """Fill every `grad`, and return the loss's figures. `keys` seed dropout.

        The backbone's gradients come averaged across ranks. The heads' and the figures do not.
        """
        images = len(inputs.targets)
        pieces = inputs.pixels.tensor_split(math.ceil(images / (self._limit or images)), dim=1)
        differentiate = self._piece_by_piece if self._per_sample else self._all_at_once
        return differentiate(pieces, inputs.targets, loss, keys)

    def _piece_by_piece(
        self, pieces: tuple[Tensor, ...], targets: Tensor, loss: Loss, keys: tuple[int, ...]
    ) -> Tensor:
        figures = []
        for index, part in enumerate(targets.tensor_split(len(pieces))):
            share = len(part) / len(targets)
            with self._reducing(index == len(pieces) - 1):
                value, measured = loss(self._encode(pieces, index, keys), part)
                torch.autograd.backward(value * share)
            figures.append(measured * share)
        return torch.stack(figures).sum(dim=0)

    def _all_at_once(
        self, pieces: tuple[Tensor, ...], targets: Tensor, loss: Loss, keys: tuple[int, ...]
    ) -> Tensor:
        world, replay = self._world, len(pieces) > 1
        with torch.set_grad_enabled(not replay):
            outputs = [self._encode(pieces, index, keys) for index in range(len(pieces))]
        leaves = [world.gather(torch.cat(p)).requires_grad_() for p in zip(*outputs, strict=True)]
        seed_generators(world.device, "loss", *keys)
        value, figures = loss(leaves, world.gather(targets))
        torch.autograd.backward(value)
        # DDP averages over ranks, where these slices have to be summed.
        own = world.shard(len(targets) * world.size)
        grads = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
        grads = [grad[own] * world.size for grad in grads]
        if not replay:
            _carry_back(outputs[0], grads)
            return figures
        statistics = self._statistics.save()
        for index, part in enumerate(
            zip(*(g.tensor_split(len(pieces)) for g in grads), strict=True)
        ):
            with self._reducing(index == len(pieces) - 1):
                _carry_back(self._encode(pieces, index, keys), part)
        self._statistics.restore(statistics)
        return figures

    def _encode(
        self, pieces: tuple[Tensor, ...], index: int, keys: tuple[int, ...]
    ) -> list[Tensor]:
        seed_generators(self._world.device, "dropout", *keys, self._world.rank, index)
        return self._encoder(pieces[index])

    def _reducing(self, reduce: bool) -> AbstractContextManager[Any]:
        if isinstance(self._encoder, DistributedDataParallel) and not reduce:
            return self._encoder.no_sync()
        return nullcontext()


def _carry_back(outputs: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
    """The map of a frozen stage has no graph to carry its gradient into."""
    live = [index for index, output in enumerate(outputs) if output.requires_grad]
    torch.autograd.backward([outputs[i] for i in live], [grads[i] for i in live])


def _data_parallel(encoder: nn.Module) -> DistributedDataParallel:
    # Synchronised norms keep equal buffers. The switch for broadcasting them has two names.
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    switch: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(encoder, **switch)
