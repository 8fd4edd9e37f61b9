"""The batch of each step: a pure function of the seed and the step's number."""

import math
import signal
import sys
from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from trunkhub.core.distributed import DistributedContext
from trunkhub.core.errors import InputError
from trunkhub.core.hardware import GPU, usable_cores
from trunkhub.core.randomness import random_bits, random_seed
from trunkhub.data.augment.views import Views
from trunkhub.data.dataset import ImageSet
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.data.workers import Loader
from trunkhub_train.methods.base import Method
from trunkhub_train.recipes.plan import Plan
from trunkhub_train.recipes.schema import Mixup

T = TypeVar("T")
_CACHED_VALUES = 1 << 17  # as float32, these fit a core's own cache
STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)
]


class Inputs(NamedTuple):
    """One rank's part of a batch."""

    pixels: Tensor
    """uint8 (V, N, H, W, 3)."""
    targets: Tensor
    """(N, 3): each image's main label, the label that it was mixed with, and its domain."""
    mixed: float
    """The weight of the second label."""
    unreadable: dict[int, str]
    keys: list[tuple[int, int]]
    """Each image's index, and the number of its augmentation."""


class Batches(Dataset[Inputs | InputError]):
    def __init__(
        self,
        plan: Plan,
        method: type[Method],
        preprocessing: Preprocessing,
        dist: DistributedContext,
        augmentations: int | None = None,
    ) -> None:
        """With `augmentations`, the epochs cycle through so many fixed views of each image."""
        self._augmentations = augmentations or sys.maxsize
        recipe = plan.recipe
        self._images = plan.train
        self._seed = recipe.seed
        self._mixup = recipe.mixup
        self._size = plan.batch_size
        self._per_epoch = plan.steps_per_epoch
        self._shard = dist.shard(plan.batch_size)
        self._balanced = method.balances_domains
        self._views = Views(
            plan.train,
            size=preprocessing.input_size[1:],
            augment=recipe.augment,
            count=method.views,
            seed=recipe.seed,
            like=preprocessing,
        )
        self._shuffled_epoch: int | None = None
        self._order = np.empty(0, np.int64)

    def indices(self, step: int) -> NDArray[np.int64]:
        """Return the images of a step's whole batch."""
        epoch, place = divmod(step, self._per_epoch)
        if epoch != self._shuffled_epoch:
            self._order = epoch_order(self._images, self._seed, epoch, self._balanced)
            self._shuffled_epoch = epoch
        return self._order[place * self._size : (place + 1) * self._size]

    def __getitem__(self, step: int) -> Inputs | InputError:
        # Neighbours 0 and 1, 2 and 3, ... are mixed, so a shard that cuts a pair loads all of it.
        start = self._shard.start
        stop = self._shard.stop
        low = start - start % 2 if self._mixes else start
        high = stop + stop % 2 if self._mixes else stop
        augmentation = step // self._per_epoch % self._augmentations
        try:
            views = self._views(self.indices(step)[low:high], augmentation)
        except InputError as error:
            return error  # raised from a worker, its message would become a traceback

        pixels = views.pixels
        mixed = 0.0
        main = other = views.indices
        if self._mixes:
            # Flipping the last bit swaps neighbours. A last image without one keeps itself.
            partners = np.minimum(np.arange(len(main)) ^ 1, len(main) - 1)
            random = np.random.default_rng(random_seed("mix", self._seed, step))
            pixels, mixed = mix(pixels, partners, self._mixup, random)
            other = main[partners]
            if mixed > 0.5:  # The main label is always the one that weighs more.
                main, other = other, main
                mixed = 1 - mixed

        labels = self._images.labels
        shard = slice(start - low, stop - low)  # without the partners that only mixing needed
        targets = np.stack([labels[main], labels[other], self._images.domain_labels[main]], axis=1)
        return Inputs(
            pixels=torch.from_numpy(pixels[:, shard]),
            targets=torch.from_numpy(targets[shard]),
            mixed=mixed,
            unreadable=views.unreadable,
            keys=[(index, augmentation) for index in views.indices[shard].tolist()],
        )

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
    # Neighbours get mixed, so each epoch puts the domains in another order.
    domain_order = np.argsort(random_bits("domains", seed, epoch, np.arange(len(domains))))
    turns = math.ceil(len(images) / len(domains))
    columns = []
    for rows in domains:
        laps = [shuffled(rows, lap) for lap in range(math.ceil(turns / len(rows)))]
        columns.append(np.concatenate(laps)[:turns])
    table = np.stack(columns, axis=1)[:, domain_order]  # (turns, domains)
    return table.ravel()[: len(images)]


def load(
    batches: Batches, steps: range, workers: int | None, dist: DistributedContext
) -> Generator[Inputs]:
    """Yield the batches of some steps on the training device, loaded ahead into pinned memory."""
    pinned = dist.device.type == GPU  # other memory might be freed before it is read
    for inputs in loader(batches, steps, workers, dist):
        if isinstance(inputs, InputError):
            raise inputs
        pixels = inputs.pixels.to(dist.device, non_blocking=pinned)
        targets = inputs.targets.to(dist.device, non_blocking=pinned)
        yield inputs._replace(pixels=pixels, targets=targets)


def loader(
    items: Dataset[T], keys: range, workers: int | None, dist: DistributedContext
) -> Loader[T]:
    workers = count_workers(workers, dist)
    return Loader(
        items,
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        prefetch_factor=1 if workers > 4 else None,  # each holds a whole batch in shared memory
        pin_memory=dist.device.type == GPU,
        worker_init_fn=_ignore_stop_signals,
        generator=torch.Generator(),  # or starting it would draw from the global one
    )


def count_workers(wanted: int | None, dist: DistributedContext) -> int:
    if wanted is not None:
        return wanted
    if dist.device.type == "cpu":  # where the model needs every core
        return 0
    return min(16, max(1, usable_cores() // dist.local_world_size - 1))


def _ignore_stop_signals(worker: int) -> None:
    """Schedulers and terminals signal a whole process group, and the step needs its workers."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def mix(
    pixels: NDArray[np.uint8],
    partners: NDArray[np.int64],
    mixup: Mixup,
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], float]:
    """Mix (V, N, H, W, 3) images with their partners. Also return the partners' weight.

    timm's Mixup uses NumPy's global generator and pairs images within one rank's batch, so it
    would make a run depend on its workers and ranks.
    """
    if random.random() >= mixup.probability:
        return pixels, 0.0
    if not mixup.cutmix_alpha or (mixup.alpha and random.random() < 0.5):
        return _blend(pixels, partners, mixup.alpha, random)
    return _paste_box(pixels, partners, mixup.cutmix_alpha, random)


def _blend(
    pixels: NDArray[np.uint8],
    partners: NDArray[np.int64],
    alpha: float,
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], float]:
    """Mixup: a weighted mean of the two images."""
    fraction = float(random.beta(alpha, alpha))
    main_weight = np.float32(1 - fraction)
    partner_weight = np.float32(fraction)
    blended = np.empty_like(pixels)
    images_at_once = max(1, _CACHED_VALUES // pixels[:, 0].size)
    for start in range(0, len(partners), images_at_once):
        part = slice(start, start + images_at_once)
        mean = main_weight * pixels[:, part] + partner_weight * pixels[:, partners[part]]
        blended[:, part] = mean.round()
    return blended, fraction


def _paste_box(
    pixels: NDArray[np.uint8],
    partners: NDArray[np.int64],
    alpha: float,
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], float]:
    """CutMix: a box of the partner. Its weight is the box's area, after the edges have cut it."""
    size = np.array(pixels.shape[2:4])  # height and width
    half_box = (size * np.sqrt(random.beta(alpha, alpha))).astype(int) // 2
    centre = random.integers(size)
    top, left = np.clip(centre - half_box, 0, size)
    bottom, right = np.clip(centre + half_box, 0, size)
    pasted = pixels.copy()
    pasted[:, :, top:bottom, left:right] = pixels[:, partners, top:bottom, left:right]
    return pasted, float((bottom - top) * (right - left) / size.prod())
