"""Training a backbone's last blocks on the cached output of its frozen ones."""

import copy
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trunkhub import ImageSet
from trunkhub.core.console import progress
from trunkhub.core.files import atomic_write
from trunkhub.core.hardware import autocast
from trunkhub.models.features import pool
from trunkhub_export.arrays import Ints, blocks
from trunkhub_train.engine.finetuning import trainable_blocks
from trunkhub_train.fitting.activations import (
    Activations,
    FrozenPass,
    batch_size_for,
    batches_of,
    to_half,
)
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.descent import (
    HEAD_LR,
    BalancedBatches,
    BalancedLoss,
    make_optimizer,
    seeded_linear,
    take_step,
)
from trunkhub_train.fitting.embeddings import Embedder
from trunkhub_train.fitting.folds import Validation
from trunkhub_train.fitting.row_file import RowFile
from trunkhub_train.fitting.shortcut import blocks_for_training
from trunkhub_train.fitting.symmetry import Symmetry
from trunkhub_train.fitting.views import view_of

CHECKPOINT_SECONDS = 60
_TIMED_STEPS = 5


class Tuner:
    """Holds its own copy of the backbone, so that the pretrained one stays a candidate."""

    def __init__(
        self,
        pretrained: Backbone,
        images: ImageSet,
        frozen: FrozenPass,
        labels: Ints,
        seed: int = 0,
    ) -> None:
        self.backbone = replace(
            pretrained, model=copy.deepcopy(pretrained.model), is_fine_tuned=True
        )
        self._images = images
        self._labels = labels
        self._seed = seed
        self._views = [frozen.trunk or self._pixels()]
        example = self._take(0, np.arange(1))
        self._trained_blocks = blocks_for_training(self.backbone, example)

        width = frozen.activations.pooled.shape[1]
        self._head = seeded_linear(width, labels.max() + 1, torch.Generator().manual_seed(seed))
        self._head.to(self.backbone.device)
        self._forget_activations()

    @property
    def view_bytes(self) -> int:
        """The size of one view of one image."""
        return 2 * int(np.prod(self._views[0].row_shape))

    def seconds_per_step(self, rows: Ints, batch_size: int) -> float:
        """Time forward and backward passes, which change no weight."""
        batches = BalancedBatches(rows, self._labels, batch_size)
        loss = BalancedLoss(self._labels[rows], self.backbone.device)
        seconds = []
        for step in range(_TIMED_STEPS):
            began = time.monotonic()
            self._backward(batches(step), 0, loss)
            self._head.bias.cpu()  # waits for a GPU
            seconds.append(time.monotonic() - began)
        for module in (self.backbone.model, self._head):
            module.zero_grad()
        return min(seconds)  # the first also sets up the kernels, and any may meet a busy moment

    @torch.no_grad()
    def add_views(self, rows: Ints, count: int, symmetry: Symmetry) -> None:
        """Take augmented views of these rows through the frozen blocks, until there are `count`."""
        backbone = self.backbone
        numbers = range(len(self._views), count)
        with progress("Augmented views", len(numbers) * len(rows)) as advance:
            for number in numbers:
                file = RowFile()
                view = view_of(
                    backbone, self._images, rows, symmetry, number=number, seed=self._seed
                )
                for batch_rows, pixels in view:
                    with backbone.inference():
                        file.put(batch_rows, to_half(backbone.halves.frozen(pixels)))
                    advance(len(batch_rows))
                self._views.append(file)

    def train(
        self, rows: Ints, steps: int, checkpoint: Path, *, batch_size: int, lr_factor: float
    ) -> None:
        """Train on these rows, or go on from the checkpoint that an earlier call left.

        The blocks learn at `lr_factor` times the rate that a recipe gives them.
        """
        self._forget_activations()
        groups = self._parameter_groups(lr_factor)
        optimizer = make_optimizer(groups)
        parameters = [parameter for block, _ in groups for parameter in block]
        first_step = _restore(checkpoint, parameters, optimizer)

        batches = BalancedBatches(rows, self._labels, batch_size, seed=self._seed + len(rows))
        loss = BalancedLoss(self._labels[rows], self.backbone.device)
        saved = time.monotonic()
        with progress("Fine-tuning", steps, done=first_step) as advance:
            for step in range(first_step, steps):
                self._backward(batches(step), step % len(self._views), loss)
                nn.utils.clip_grad_norm_(parameters, 5.0)
                take_step(optimizer, step, steps)
                if step + 1 == steps or time.monotonic() - saved > CHECKPOINT_SECONDS:
                    _save(checkpoint, parameters, optimizer, step + 1)
                    saved = time.monotonic()
                advance()

    def _parameter_groups(self, lr_factor: float) -> list[tuple[list[nn.Parameter], float]]:
        """Return all that is trained, with the peak learning rates."""
        defaults = self.backbone.defaults
        last_block_first = [
            [parameter for parameter in block if parameter.requires_grad]
            for block in reversed(trainable_blocks(self.backbone.model))
        ] or [[*self.backbone.model.parameters()]]
        lr = lr_factor * HEAD_LR * defaults.backbone_lr_scale
        groups = [
            (block, lr * defaults.layer_decay**depth)
            for depth, block in enumerate(last_block_first)
        ]
        return [*groups, ([*self._head.parameters()], HEAD_LR)]

    def _forget_activations(self) -> None:
        pooled = np.zeros((len(self._images), self._head.in_features), np.float32)
        tokens = RowFile() if self.backbone.pooling_args else None
        self._activations = Activations(pooled, tokens, self.backbone.device)
        self._computed_rows = np.empty(0, np.int64)

    def embedder(self, rows: Ints, validation: Validation) -> Embedder:
        """Return an embedder of these rows through the trained blocks."""
        return Embedder(self.activations(rows), validation, self.backbone.heads)

    @torch.no_grad()
    def activations(self, rows: Ints) -> Activations:
        """Take these rows through the trained blocks, unless that was done since they changed."""
        backbone = self.backbone
        activations = self._activations
        missing = np.setdiff1d(rows, self._computed_rows)
        with progress("Features", len(missing)) as advance:
            for part in blocks(len(missing), batch_size_for(backbone.device)):
                batch = missing[part]
                with backbone.inference():
                    final = backbone.halves.trained(self._take(0, batch))
                activations.pooled[batch] = pool(backbone.model, final.float()).cpu().numpy()
                if activations.tokens is not None:
                    activations.tokens.put(batch, to_half(final))
                advance(len(batch))
        self._computed_rows = np.union1d(self._computed_rows, missing)
        return activations

    @torch.enable_grad()
    def _backward(self, batch: Ints, view: int, loss: BalancedLoss) -> None:
        """Add up the gradient over passes that suit the device. Other classes take no part."""
        backbone = self.backbone
        columns = torch.from_numpy(loss.classes).long().to(backbone.device)
        for part in blocks(len(batch), batch_size_for(backbone.device)):
            rows = batch[part]
            with autocast(backbone.device, backbone.dtype):
                final = self._trained_blocks(self._take(view, rows))
            pooled = pool(backbone.model, final.float())
            logits = self._head(pooled).index_select(1, columns)
            torch.autograd.backward(loss(logits, self._labels[rows]) * len(rows) / len(batch))

    def _take(self, view: int, rows: Ints) -> Tensor:
        trunk = self._views[view].take(rows, self.backbone.device)
        if trunk.ndim == 4:  # convolutions are faster channels last
            return trunk.contiguous(memory_format=torch.channels_last)
        return trunk

    def _pixels(self) -> RowFile:
        file = RowFile()
        for rows, pixels in batches_of(self.backbone, self._images, np.arange(len(self._images))):
            file.put(rows, to_half(pixels))
        return file


def _save(
    path: Path, parameters: list[nn.Parameter], optimizer: torch.optim.Optimizer, step: int
) -> None:
    state = {"step": step, "parameters": [*_data(parameters)], "optimizer": optimizer.state_dict()}
    with atomic_write(path) as tmp:
        torch.save(state, tmp)


def _restore(path: Path, parameters: list[nn.Parameter], optimizer: torch.optim.Optimizer) -> int:
    """Load a checkpoint if there is one, and return the step to go on with."""
    if not path.is_file():
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    for values, stored in zip(_data(parameters), state["parameters"], strict=True):
        values.copy_(stored)
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def _data(parameters: list[nn.Parameter]) -> Iterator[Tensor]:
    return (parameter.detach() for parameter in parameters)
