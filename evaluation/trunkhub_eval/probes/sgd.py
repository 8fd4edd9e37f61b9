"""SupDCL's ImageNet probe (appendix D.1): SGD on the features of freshly augmented images."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from trunkhub import InputError, TrunkhubError, UnreadableImageError
from trunkhub.console import log, progress
from trunkhub.data import Augment, ViewBatch, Views
from trunkhub.data.normalise import normalise
from trunkhub.data.randomness import random_bits
from trunkhub.files import cache_dir, staged
from trunkhub.hardware import usable_cores
from trunkhub.models.features import PooledFeatures
from trunkhub.options import Options
from trunkhub_eval.arrays import Ints, blocks
from trunkhub_eval.features import extractor_key
from trunkhub_eval.probes.axes import Classifier
from trunkhub_eval.trial import Model, Trial
from trunkhub_export import Extractor, load_extractor
from trunkhub_export.extractors.eager import EagerExtractor

FORMAT = 1


class Schedule(Options):
    """The paper gives no decay; the rate follows a cosine to zero, as in Barlow Twins' probe."""

    epochs: int
    lr: float
    seed: int
    momentum: float = 0.9
    batch_size: int = 128
    """Images in a step, over all processes."""


def fit_by_sgd(trial: Trial, model: Model, schedule: Schedule, *, nproc: int) -> Classifier:
    """Train the probe, going on from the last finished epoch of an interrupted call."""
    _check_input(trial.extractor)
    identity = f"{extractor_key(trial.extractor)} {trial.train.fingerprint} {schedule!r}"
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    checkpoint = cache_dir() / "probes" / f"v{FORMAT}" / f"{name}.safetensors"
    if nproc == 1:
        _train(trial, schedule, checkpoint)
    else:
        _launch(trial, model, schedule, checkpoint, nproc)
    state = load_file(checkpoint)
    if skipped := int(state["skipped"]):
        trial.note(f"Unreadable training images left out: {skipped} of {len(trial.train)}.")
    checkpoint.unlink()
    return Classifier(state["weights"][:, :-1].numpy(), state["weights"][:, -1].numpy())


def _check_input(extractor: Extractor) -> None:
    _, height, width = extractor.preprocessing.input_size
    if height != width:
        raise InputError(f"the SGD probe crops squares, not {height}x{width}; use solver lbfgs")
    if "preprocess" in extractor.variant:
        raise InputError(
            f"this export of {extractor.name} would crop the SGD probe's crops again; "
            "use one made without --preprocess"
        )


def _launch(trial: Trial, model: Model, schedule: Schedule, checkpoint: Path, nproc: int) -> None:
    from trunkhub.launch import launch

    if isinstance(model, Extractor):
        raise InputError("other processes cannot share a loaded extractor; name the model instead")
    if trial.device == "cuda" and nproc > (gpus := torch.cuda.device_count()):
        raise InputError(f"nproc is {nproc}, but this machine has {gpus} GPUs; use {gpus} or fewer")
    options = {
        "model": os.fspath(model),
        "data": trial.dataset.spec,
        "split": trial.split,
        "device": trial.device,
        "batch_size": trial.batch_size,
        "skip_unreadable": trial.skip_unreadable,
    }
    job = {"schedule": schedule.model_dump(), "checkpoint": str(checkpoint)}
    launch(_work, nproc, options=options, **job)


def _work(options: dict[str, Any], schedule: dict[str, Any], checkpoint: str) -> None:
    gpu = int(os.environ["LOCAL_RANK"])
    if on_gpu := options["device"] == "cuda":
        torch.cuda.set_device(gpu)
    extractor = load_extractor(options.pop("model"), device=options["device"], gpu=gpu)
    trial = Trial(extractor, **options, out=None)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    _train(trial, Schedule(**schedule), Path(checkpoint))
    dist.destroy_process_group()


def _train(trial: Trial, schedule: Schedule, checkpoint: Path) -> None:
    images, device = trial.train, trial.device
    rank, world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    zeros = torch.zeros(len(images.classes), trial.extractor.num_features + 1)
    state = {"weights": zeros, "velocity": zeros.clone(), "epochs": torch.tensor(0)}
    if checkpoint.is_file():
        state = load_file(checkpoint)
        log.info("Going on from epoch %d of an earlier probe", state["epochs"])
    weights, velocity = state["weights"].to(device), state["velocity"].to(device)
    encode, steps = _encoder(trial.extractor), math.ceil(len(images) / schedule.batch_size)
    for epoch in range(int(state["epochs"]), schedule.epochs):
        totals = torch.zeros(2, device=device)  # the summed loss, and the images that it covers
        label = f"Epoch {epoch + 1}/{schedule.epochs}"
        with progress(label, steps, show=rank == 0) as advance:
            for step, (pixels, labels) in enumerate(_epoch(trial, schedule, epoch, rank, world)):
                sums = _summed_gradient(weights, encode, pixels.to(device), labels.to(device))
                if world > 1:
                    dist.all_reduce(sums)
                totals += sums[-2:]
                done = (epoch * steps + step) / (schedule.epochs * steps)
                gradient = sums[:-2].view_as(weights) / sums[-1].clamp(min=1)
                velocity.mul_(schedule.momentum).add_(gradient)
                weights.sub_(velocity, alpha=schedule.lr * (1 + math.cos(math.pi * done)) / 2)
                advance()
        loss, seen = totals.tolist()
        if not math.isfinite(loss):
            raise TrunkhubError(f"the probe's loss is not finite in epoch {epoch + 1}; lower lr")
        if rank == 0:
            log.info("%s: loss %.4f", label, loss / max(1, seen))
            counts = {"epochs": epoch + 1, "skipped": len(images) - round(seen)}
            state = {"weights": weights.cpu(), "velocity": velocity.cpu()}
            with staged(checkpoint) as draft:
                save_file(state | {k: torch.tensor(v) for k, v in counts.items()}, draft)


def _summed_gradient(
    weights: Tensor, encode: Callable[[Tensor], Tensor], pixels: Tensor, labels: Tensor
) -> Tensor:
    """Return the gradient of the summed loss, that loss and the count, flat for one reduction."""
    if not len(labels):
        return weights.new_zeros(weights.numel() + 2)
    leaf = weights.detach().requires_grad_()
    with torch.enable_grad():
        loss = cross_entropy(encode(pixels) @ leaf[:, :-1].T + leaf[:, -1], labels, reduction="sum")
    (gradient,) = torch.autograd.grad(loss, leaf)
    return torch.cat([gradient.flatten(), loss.detach()[None], loss.new_full((1,), len(labels))])


def _encoder(extractor: Extractor) -> Callable[[Tensor], Tensor]:
    """Map uint8 pixels to features. An eager model never leaves its device."""
    mean, std = extractor.preprocessing.mean, extractor.preprocessing.std

    @torch.no_grad()
    def encode(pixels: Tensor) -> Tensor:
        batch = normalise(pixels, mean, std)
        if isinstance(extractor, EagerExtractor):
            return PooledFeatures(extractor.module)(batch)
        return torch.tensor(extractor.run(batch.contiguous().cpu().numpy()), device=pixels.device)

    return encode


class _Shares(Dataset[tuple[Ints, ViewBatch | None]]):
    """One process's share of each batch of an epoch."""

    def __init__(self, views: Views, shares: list[Ints], epoch: int) -> None:
        self._views, self._shares, self._epoch = views, shares, epoch

    def __len__(self) -> int:
        return len(self._shares)

    def __getitem__(self, step: int) -> tuple[Ints, ViewBatch | None]:
        share = self._shares[step].astype(np.int64)
        return share, self._views(share, self._epoch) if len(share) else None


def _epoch(
    trial: Trial, schedule: Schedule, epoch: int, rank: int, world: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield pixels and labels. Order and crops depend on the seed alone, not on the processes."""
    images = trial.train
    size = trial.extractor.preprocessing.input_size[1]
    order = np.argsort(random_bits("probe order", schedule.seed, epoch, np.arange(len(images))))
    shares: list[Ints] = [order[b][rank::world] for b in blocks(len(order), schedule.batch_size)]
    views = Views(images, size=size, augment=Augment(), count=1, seed=schedule.seed)
    workers = min(16, usable_cores() // world) if trial.device == "cuda" else 0
    loader = DataLoader(_Shares(views, shares, epoch), None, num_workers=workers, collate_fn=_as_is)
    for share, batch in cast(Iterator[tuple[Ints, ViewBatch | None]], loader):
        if batch is None:
            yield torch.empty(0), torch.empty(0)
            continue
        if batch.unreadable and not trial.skip_unreadable:
            cause = next(iter(batch.unreadable.values()))
            raise UnreadableImageError(f"{cause}; remove it, or use --skip-unreadable")
        own = batch.indices == share  # Views fills an unreadable image's place with another
        yield torch.from_numpy(batch.pixels[0][own]), torch.from_numpy(images.labels[share[own]])


def _as_is(item: Any) -> Any:
    return item
