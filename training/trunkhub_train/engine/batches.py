"""The batch of each step: a pure function of the seed and the step's number."""

import math
import signal
from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from trunkhub.data.augment.views import Views
from trunkhub.data.dataset import ImageSet
from trunkhub.data.randomness import random_bits, random_seed
from trunkhub.errors import InputError
from trunkhub.hardware import usable_cores
from trunkhub_train.engine.mixing import mix
from trunkhub_train.engine.plan import Plan
from trunkhub_train.engine.stopping import STOP_SIGNALS
from trunkhub_train.engine.world import World
from trunkhub_train.methods.base import Method

T = TypeVar("T")


class Inputs(NamedTuple):
    """One rank's share of a batch."""

    pixels: Tensor
    """uint8 (V, N, H, W, 3)."""
    targets: Tensor
    """(N, 3): each image's main label, the label that it was mixed with, and its domain."""
    mixed: float
    """The weight of the second label."""
    unreadable: dict[int, str]


class Batches(Dataset[Inputs | InputError]):
    def __init__(self, plan: Plan, method: type[Method], image_size: int, world: World) -> None:
        recipe = plan.recipe
        self._images, self._seed, self._mixup = plan.train, recipe.seed, recipe.mixup
        self._size, self._per_epoch = plan.batch_size, plan.steps_per_epoch
        self._shard, self._balanced = world.shard(plan.batch_size), method.balances_domains
        self._views = Views(
            plan.train,
            size=image_size,
            augment=recipe.augment,
            count=method.views,
            seed=recipe.seed,
        )
        self._order: tuple[int, NDArray[np.int64]] | None = None

    def indices(self, step: int) -> NDArray[np.int64]:
        """Return the images of a step's whole batch."""
        epoch, place = divmod(step, self._per_epoch)
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, epoch_order(self._images, self._seed, epoch, self._balanced)
        return self._order[1][place * self._size : (place + 1) * self._size]

    def __getitem__(self, step: int) -> Inputs | InputError:
        # Neighbours 0 and 1, 2 and 3, ... are mixed, so a shard that cuts a pair loads all of it.
        start, stop = self._shard.start, self._shard.stop
        low, high = (start - start % 2, stop + stop % 2) if self._mixes else (start, stop)
        try:
            views = self._views(self.indices(step)[low:high], step // self._per_epoch)
        except InputError as error:
            return error  # raised from a worker, its message would become a traceback
        pixels, mixed = views.pixels, 0.0
        main = other = views.indices
        if self._mixes:
            partners = np.minimum(np.arange(len(main)) ^ 1, len(main) - 1)
            random = np.random.default_rng(random_seed("mix", self._seed, step))
            pixels, mixed = mix(pixels, partners, self._mixup, random)
            other = main[partners]
            if mixed > 0.5:
                main, other, mixed = other, main, 1 - mixed
        labels, own = self._images.labels, slice(start - low, stop - low)
        targets = np.stack([labels[main], labels[other], self._images.domain_labels[main]], axis=1)
        tensors = torch.from_numpy(pixels[:, own]), torch.from_numpy(targets[own])
        return Inputs(*tensors, mixed, views.unreadable)

    @property
    def _mixes(self) -> bool:
        return bool(self._mixup.alpha or self._mixup.cutmix_alpha)


def epoch_order(images: ImageSet, seed: int, epoch: int, balanced: bool) -> NDArray[np.int64]:
    """Shuffle a set. If `balanced`, domains take turns, and a small one starts over."""

    def shuffled(rows: NDArray[np.int64], lap: int) -> NDArray[np.int64]:
        return rows[np.argsort(random_bits("order", seed, epoch, lap, rows))]

    if not balanced:
        return shuffled(np.arange(len(images)), 0)
    domains = [np.flatnonzero(images.domain_labels == d) for d in np.unique(images.domain_labels)]
    # Neighbours get mixed, so each epoch seats the domains anew.
    seats = np.argsort(random_bits("domains", seed, epoch, np.arange(len(domains))))
    turns = math.ceil(len(images) / len(domains))
    columns = [
        np.concatenate([shuffled(rows, lap) for lap in range(math.ceil(turns / len(rows)))])[:turns]
        for rows in domains
    ]
    return np.stack(columns, axis=1)[:, seats].ravel()[: len(images)]


def load(batches: Batches, steps: range, workers: int | None, world: World) -> Generator[Inputs]:
    """Yield the batches of some steps on the training device, loaded ahead into pinned memory."""
    for inputs in loader(batches, steps, workers, world):
        if isinstance(inputs, InputError):
            raise inputs
        pixels, targets = (tensor.to(world.device, non_blocking=True) for tensor in inputs[:2])
        yield inputs._replace(pixels=pixels, targets=targets)


def loader(items: Dataset[T], keys: range, workers: int | None, world: World) -> DataLoader[T]:
    workers = count_workers(workers, world)
    return DataLoader(
        items,
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        prefetch_factor=1 if workers > 4 else None,  # each holds a whole batch in shared memory
        pin_memory=world.device.type == "cuda",
        worker_init_fn=_ignore_stop_signals,
        generator=torch.Generator(),  # or starting it would draw from the global one
    )


def count_workers(wanted: int | None, world: World) -> int:
    if wanted is not None or world.device.type == "cpu":
        return wanted or 0
    return min(16, max(1, usable_cores() // world.local_size - 1))


def _ignore_stop_signals(worker: int) -> None:
    """Schedulers and terminals signal a whole process group, and the step needs its workers."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
