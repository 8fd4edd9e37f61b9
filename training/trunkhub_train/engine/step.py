"""One batch's loss and gradient, whatever ranks and micro-batches the batch is spread over.

A per-sample loss is a mean, so each micro-batch is differentiated alone. Any other loss needs the
whole batch: every rank gathers all embeddings, differentiates the loss down to them, and sends its
own slice of that gradient on through the backbone. With micro-batches the first pass keeps no
graph, and each is encoded again with the same random state.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from trunkhub.core.distributed import DistributedContext
from trunkhub.core.hardware import seed_generators
from trunkhub.models.features import EncoderOutput
from trunkhub_train.engine.batches import Inputs
from trunkhub_train.engine.norms import RunningStatistics
from trunkhub_train.methods.base import Batch, LossDict, Method, Phase
from trunkhub_train.methods.cdl import CdlOptions

Metrics = dict[str, Tensor]
"""A step's measurements by their keys in `metrics.jsonl`. They stay on the device."""

Criterion = Callable[[EncoderOutput, Tensor], tuple[Tensor, Metrics]]
"""Maps the encoder's output and its targets to the loss and the metrics to log."""


class Objective(nn.Module):
    """A method with what the loop adds to it: the online head, CDL and mixed labels."""

    def __init__(self, method: Method, cdl: CdlOptions, epochs: int) -> None:
        super().__init__()
        self.method = method
        self.cdl = cdl.build(method.context.num_classes)
        self.head_weight = 1.0 if self.cdl is None else cdl.head_weight
        self.epochs = epochs
        self.main = Phase("main", method.__call__, regularised=True)

    def forward(
        self, phase: Phase, output: EncoderOutput, targets: Tensor, mixed: float, epoch: int
    ) -> tuple[LossDict, Tensor]:
        """Return the loss terms of the encoder's output, and the head's accuracy."""
        method = self.method
        labels, second_labels, domains = targets.unbind(dim=1)
        attached = method.trains_on_logits or self.cdl is not None
        logits = [method.head(view if attached else view.detach()) for view in output.embeddings]
        batch = Batch(
            views=output.embeddings,
            logits=logits[0],
            stages=output.stages,
            labels=labels,
            domains=domains,
            epoch=epoch,
            epochs=self.epochs,
        )
        terms = self._terms(phase, batch, torch.cat(logits))
        if mixed:
            second = self._terms(phase, replace(batch, labels=second_labels), torch.cat(logits))
            terms = {name: torch.lerp(term, second[name], mixed) for name, term in terms.items()}
        if phase is self.main:
            with torch.no_grad():
                method.observe(batch.logits, labels)
                if self.cdl is not None:
                    self.cdl.observe(batch.logits, labels)
        return terms, (batch.logits.argmax(dim=1) == labels).to(batch.logits.dtype).mean()

    def _terms(self, phase: Phase, batch: Batch, logits: Tensor) -> LossDict:
        terms = dict(phase.loss(batch))
        labels = batch.labels.repeat(len(batch.views))
        weight = 1.0
        if phase.regularised and not self.method.trains_on_logits:
            weight = self.head_weight
            terms["head"] = weight * cross_entropy(logits, labels)
        if phase.regularised and self.cdl is not None:
            terms["cdl"] = weight * self.cdl.term(logits, labels)
        return terms


class Gradients:
    def __init__(
        self,
        encoder: nn.Module,
        dist: DistributedContext,
        micro_batch_size: int | None,
        *,
        per_sample: bool,
    ) -> None:
        self._dist = dist
        self._micro_batch_size = micro_batch_size
        self._per_sample = per_sample
        self._statistics = RunningStatistics(encoder)
        self._encoder = encoder if dist.world_size == 1 else _data_parallel(encoder)

    def __call__(self, inputs: Inputs, criterion: Criterion, keys: tuple[int, ...]) -> Metrics:
        """Fill every `grad`, and return the criterion's metrics. `keys` seed dropout.

        The backbone's gradients come averaged across ranks. The heads' and the metrics do not.
        """
        images = len(inputs.targets)
        count = math.ceil(images / (self._micro_batch_size or images))
        differentiate = self._accumulate if self._per_sample else self._whole_batch
        return differentiate(inputs.pixels.tensor_split(count, 1), inputs.targets, criterion, keys)

    def _accumulate(
        self,
        micro_batches: Sequence[Tensor],
        targets: Tensor,
        criterion: Criterion,
        keys: tuple[int, ...],
    ) -> Metrics:
        totals: Metrics = {}
        for index, part in enumerate(targets.tensor_split(len(micro_batches))):
            fraction = len(part) / len(targets)
            with self._reducing(index == len(micro_batches) - 1):
                loss, metrics = criterion(self._encode(micro_batches, index, keys), part)
                torch.autograd.backward(loss * fraction)
            totals = {key: totals.get(key, 0) + fraction * value for key, value in metrics.items()}
        return totals

    def _whole_batch(
        self,
        micro_batches: Sequence[Tensor],
        targets: Tensor,
        criterion: Criterion,
        keys: tuple[int, ...],
    ) -> Metrics:
        dist = self._dist
        count = len(micro_batches)
        with torch.set_grad_enabled(count == 1):
            outputs = [self._encode(micro_batches, index, keys) for index in range(count)]
        leaves = EncoderOutput.cat(outputs).map(lambda shard: dist.gather(shard).requires_grad_())
        seed_generators(dist.device, "loss", *keys)
        loss, metrics = criterion(leaves, dist.gather(targets))
        torch.autograd.backward(loss)
        # DDP averages over ranks, where these slices have to be summed.
        shard = dist.shard(len(targets) * dist.world_size)
        grads = [torch.zeros_like(t) if t.grad is None else t.grad for t in leaves.tensors()]
        grads = [grad[shard] * dist.world_size for grad in grads]
        if count == 1:
            _backward(outputs[0], grads)
            return metrics
        statistics = self._statistics.save()
        for index, part in enumerate(zip(*(g.tensor_split(count) for g in grads), strict=True)):
            with self._reducing(index == count - 1):
                _backward(self._encode(micro_batches, index, keys), part)
        self._statistics.restore(statistics)
        return metrics

    def _encode(
        self, micro_batches: Sequence[Tensor], index: int, keys: tuple[int, ...]
    ) -> EncoderOutput:
        seed_generators(self._dist.device, "dropout", *keys, self._dist.rank, index)
        return self._encoder(micro_batches[index])

    def _reducing(self, reduce: bool) -> AbstractContextManager[Any]:
        if isinstance(self._encoder, DistributedDataParallel) and not reduce:
            return self._encoder.no_sync()
        return nullcontext()


def _backward(output: EncoderOutput, grads: Sequence[Tensor]) -> None:
    """The map of a frozen stage has no graph to send its gradient into."""
    live = [pair for pair in zip(output.tensors(), grads, strict=True) if pair[0].requires_grad]
    torch.autograd.backward([tensor for tensor, _ in live], [grad for _, grad in live])


def _data_parallel(encoder: nn.Module) -> DistributedDataParallel:
    # Synchronised norms keep equal buffers. The switch for broadcasting them has two names.
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    switch: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(encoder, **switch)
