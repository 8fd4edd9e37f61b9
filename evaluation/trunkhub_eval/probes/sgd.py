"""SupDCL's ImageNet probe (appendix D.1): SGD on the features of freshly augmented images."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from timm.scheduler import CosineLRScheduler
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Dataset

from trunkhub import InputError, TrunkhubError, UnreadableImageError
from trunkhub.core.cache import cache_path
from trunkhub.core.console import log, progress
from trunkhub.core.distributed import DistributedContext, init_distributed
from trunkhub.core.errors import as_option
from trunkhub.core.files import atomic_write
from trunkhub.core.hardware import check_process_count, usable_cores
from trunkhub.core.options import Options
from trunkhub.core.randomness import random_bits
from trunkhub.data import Augment, ViewBatch, Views
from trunkhub.data.normalise import normalise
from trunkhub.data.workers import Loader
from trunkhub_eval.evaluator import Evaluator, Model
from trunkhub_eval.options import EvalOptions
from trunkhub_export import Extractor, Head, load_extractor
from trunkhub_export.acceleration import backend_options
from trunkhub_export.arrays import Ints, blocks
from trunkhub_export.running.cache import extractor_key

FORMAT = 2


class SgdOptions(Options):
    """The paper gives no decay; the rate follows a cosine to zero, as in Barlow Twins' probe."""

    epochs: int
    lr: float
    seed: int
    momentum: float = 0.9
    batch_size: int = 128
    """Images in a step, over all processes."""


def fit_by_sgd(evaluator: Evaluator, model: Model, sgd: SgdOptions, *, nproc: int) -> Head:
    """Train the probe, resuming from the last finished epoch of an interrupted call."""
    _check_input(evaluator.extractor)
    evaluator.watch(evaluator.dataset, evaluator.train)
    identity = f"{extractor_key(evaluator.extractor)} {evaluator.train.fingerprint} {sgd}"
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    checkpoint = cache_path("probes", f"v{FORMAT}", f"{name}.pt")

    device = "cpu" if evaluator.extractor.on_cpu else evaluator.options["device"]
    if nproc == 1:
        _train(evaluator, sgd, checkpoint, DistributedContext(torch.device(evaluator.device)))
    elif isinstance(model, Extractor):
        raise InputError("other processes cannot share a loaded extractor; name the model instead")
    else:
        from trunkhub.core.launch import launch

        check_process_count(device, nproc)
        options = {**evaluator.options, "device": device, "out": None}
        options |= backend_options(evaluator.extractor)
        job = {"model": os.fspath(model), "data": evaluator.dataset.spec, "sgd": sgd.model_dump()}
        launch(_work, nproc, **job, options=options, checkpoint=str(checkpoint))

    state = torch.load(checkpoint, "cpu", weights_only=True)
    skipped = state["skipped"]
    if skipped:
        evaluator.note(f"Unreadable training images left out: {skipped} of {len(evaluator.train)}.")
    checkpoint.unlink()
    return Head(**{name: tensor.numpy() for name, tensor in state["head"].items()})


def _check_input(extractor: Extractor) -> None:
    if extractor.variant_fields.preprocess:
        raise InputError(
            f"this export of {extractor.name} would crop the SGD probe's crops again; "
            f"use one made without {as_option('preprocess', True)}"
        )


def _work(
    model: str, data: str, sgd: dict[str, Any], options: EvalOptions, checkpoint: str
) -> None:
    with init_distributed(options["device"]) as dist:
        extractor = load_extractor(
            model,
            device=options["device"],
            gpu=dist.rank,
            image_size=options.pop("image_size"),
            crop_mode=options.pop("crop_mode"),
        )
        _train(Evaluator(extractor, data, **options), SgdOptions(**sgd), Path(checkpoint), dist)


@torch.enable_grad()
def _train(
    evaluator: Evaluator, sgd: SgdOptions, checkpoint: Path, dist: DistributedContext
) -> None:
    images = evaluator.train
    encode = _encoder(evaluator.extractor)
    steps = math.ceil(len(images) / sgd.batch_size)

    width = evaluator.extractor.num_features
    head = nn.utils.skip_init(nn.Linear, width, len(images.classes), device=dist.device)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
        # A rank that gets no image still needs a gradient to add to the others'.
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(head.parameters(), sgd.lr, sgd.momentum)
    scheduler = CosineLRScheduler(optimizer, sgd.epochs * steps, t_in_epochs=False)

    state: dict[str, Any] = {"epochs": 0}
    if checkpoint.is_file():
        state = torch.load(checkpoint, dist.device, weights_only=True)
        head.load_state_dict(state["head"])
        optimizer.load_state_dict(state["optimizer"])
        log.info("Resuming from epoch %d of an earlier probe", state["epochs"])

    for epoch in range(state["epochs"], sgd.epochs):
        totals = torch.zeros(2, device=dist.device)  # the summed loss, and the images it covers
        label = f"Epoch {epoch + 1}/{sgd.epochs}"
        with progress(label, steps, show=dist.rank == 0) as advance:
            for step, (pixels, labels) in enumerate(_epoch(evaluator, sgd, epoch, dist)):
                scheduler.step_update(epoch * steps + step)
                optimizer.zero_grad(set_to_none=False)
                sums = totals.new_tensor([0, len(labels)])
                if len(labels):
                    logits = head(encode(pixels.to(dist.device)))
                    loss = cross_entropy(logits, labels.to(dist.device), reduction="sum")
                    torch.autograd.backward(loss)
                    sums[0] = loss.detach()

                # Dividing the summed gradients by all ranks' images gives that of the mean loss,
                # however unevenly the batch was shared.
                totals += dist.sum_(sums)
                for parameter in head.parameters():
                    dist.sum_(parameter.grad).div_(sums[1].clamp(min=1))
                optimizer.step()
                advance()

        total, seen = totals.tolist()
        if not math.isfinite(total):
            raise TrunkhubError(f"the probe's loss is not finite in epoch {epoch + 1}; lower lr")
        if dist.rank == 0:
            log.info("%s: loss %.4f", label, total / max(1, seen))
            state = {
                "head": head.state_dict(),
                "optimizer": optimizer.state_dict(),
                "epochs": epoch + 1,
                "skipped": len(images) - round(seen),
            }
            with atomic_write(checkpoint) as tmp, tmp.open("wb") as stream:
                torch.save(state, stream)


def _encoder(extractor: Extractor) -> Callable[[Tensor], Tensor]:
    """Map uint8 pixels to features. An eager model never leaves its device."""
    mean = extractor.preprocessing.mean
    std = extractor.preprocessing.std

    @torch.no_grad()
    def encode(pixels: Tensor) -> Tensor:
        batch = normalise(pixels, mean, std)
        if extractor.runtime == "eager":
            return extractor.embedder(batch)
        return torch.tensor(extractor.run(batch.contiguous().cpu().numpy()), device=pixels.device)

    return encode


class _Shards(Dataset[tuple[Ints, ViewBatch | None]]):
    """One process's shard of each batch of an epoch."""

    def __init__(self, views: Views, shards: list[Ints], epoch: int) -> None:
        self._views = views
        self._shards = shards
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, step: int) -> tuple[Ints, ViewBatch | None]:
        shard = self._shards[step].astype(np.int64)
        batch = self._views(shard, self._epoch) if len(shard) else None
        return shard, batch


def _epoch(
    evaluator: Evaluator, sgd: SgdOptions, epoch: int, dist: DistributedContext
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield pixels and labels. Order and crops depend on the seed alone, not on the processes."""
    images = evaluator.train
    like = evaluator.extractor.preprocessing
    order = np.argsort(random_bits("probe order", sgd.seed, epoch, np.arange(len(images))))
    shards: list[Ints] = [
        order[b][dist.rank :: dist.world_size] for b in blocks(len(order), sgd.batch_size)
    ]

    views = Views(
        images, size=like.input_size[1:], augment=Augment(), count=1, seed=sgd.seed, like=like
    )
    workers = 0 if dist.device.type == "cpu" else min(16, usable_cores() // dist.world_size)
    loader = Loader(_Shards(views, shards, epoch), None, num_workers=workers, collate_fn=_as_is)
    for shard, batch in cast(Iterator[tuple[Ints, ViewBatch | None]], loader):
        if batch is None:
            yield torch.empty(0), torch.empty(0)
            continue
        if batch.unreadable and not evaluator.options["skip_unreadable"]:
            cause = next(iter(batch.unreadable.values()))
            raise UnreadableImageError(
                f"{cause}; remove it, or use {as_option('skip_unreadable', True)}"
            )
        # Views fills an unreadable image's place with another image, which must not count twice.
        is_readable = batch.indices == shard
        pixels = batch.pixels[0][is_readable]
        labels = images.labels[shard[is_readable]]
        yield torch.from_numpy(pixels), torch.from_numpy(labels)


def _as_is(item: Any) -> Any:
    return item
