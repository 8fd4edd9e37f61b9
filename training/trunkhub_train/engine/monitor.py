"""Measures the model between epochs: accuracy, neighbours and the geometry of its features."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from trunkhub.core import hardware
from trunkhub.core.console import log, progress
from trunkhub.core.randomness import random_bits
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.model_folder import StartComparison
from trunkhub.models.features import PooledFeatures
from trunkhub_eval.metrics.geometry import class_means, nc1, nc2, nc3, nc4, pc_id
from trunkhub_eval.metrics.neighbours import knn_top1, rank_gallery
from trunkhub_train.engine.batches import loader
from trunkhub_train.engine.finetuning import auto_init_weight
from trunkhub_train.engine.trainer import Trainer

_BATCH = 128
_RANKED_IMAGES = 2000
_CPU_BATCH = 16  # of large images, more of which would overflow its cache


class Encoded(NamedTuple):
    features: NDArray[np.float32]
    predictions: NDArray[np.int64]
    labels: NDArray[np.int64]


class Monitor:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._gallery = _sample(trainer.plan.train, trainer.plan.gallery_size)
        self._warned: set[str] = set()
        self.best: dict[str, Any] | None = None
        """The step, validation top-1 and weights of the best model so far."""
        self.start: dict[str, float] = {}
        """What `measure_start` found."""
        self.latest: dict[str, float] = {}

    @property
    def images(self) -> int:
        """The images that one measurement encodes."""
        return len(self._gallery) + len(self._trainer.plan.validation or ())

    def measure_start(self) -> None:
        """Measure `init` before any step. Its head is new, so only neighbours say anything."""
        values = self._measure(*self._trainer.finished_model())
        keys = ("train/knn", "train/map", "val/knn")
        self.start = {key: values[key] for key in keys if key in values}

    def measure(self) -> dict[str, float]:
        """Measure a sample of the training images, and all validation images."""
        model, head = self._trainer.finished_model()
        self.latest = values = self._measure(model, head)
        if (top1 := values.get("val/top1")) and (not self.best or top1 >= self.best["top1"]):
            step = self._trainer.step
            self.best = {"step": step, "top1": top1, "model": _snapshot(model), "values": values}
        return values

    def seconds_per_image(self) -> float:
        """Time the encoding of a few images, for a dry run."""
        model, head = self._trainer.finished_model()
        few = self._gallery.subset(
            np.arange(min(len(self._gallery), 32 * self._trainer.dist.world_size))
        )
        self._encode(model.eval(), head, few)  # warms up
        start = time.perf_counter()
        self._encode(model, head, few)
        return (time.perf_counter() - start) / len(few)

    def _measure(self, model: Any, head: Any) -> dict[str, float]:
        trainer = self._trainer
        modes = {module: module.training for module in model.modules()}
        gallery = self._encode(model.eval(), head, self._gallery)
        images = trainer.plan.validation
        held_out = None if images is None else self._encode(model, head, images)
        for module, mode in modes.items():
            module.training = mode
        return trainer.dist.on_rank_zero(lambda: self._score(head, gallery, held_out))

    def model_to_keep(self) -> tuple[Any, StartComparison | None]:
        """End training: return the model that the recipe asks for, compared with `init`."""
        trainer = self._trainer
        recipe = trainer.plan.recipe
        model, head = trainer.finished_model()
        values = self.latest
        if self.best and recipe.validation.keep == "best":
            log.info("Keeping step %(step)d, the best by validation top-1: %(top1).1f%%", self.best)
            model.load_state_dict(self.best["model"])
            values = self.best.get("values", {})
        weight = recipe.init_weight
        if weight == "auto":
            weight = auto_init_weight(self.start.get("train/map", 0))
        if weight:
            log.info("Averaging the weights with the start's, which count %.0f%%", 100 * weight)
            trainer.average_with_start(model, weight)
            values = {}
        key = "val/knn" if "val/knn" in self.start else "train/knn"
        if key not in self.start or key not in (values := values or self._measure(model, head)):
            return model, None
        found = StartComparison(
            split=key.partition("/")[0],
            start=self.start[key],
            final=values[key],
            init_weight=weight,
        )
        if found.is_worse:
            log.warning("%s. Use %s as it is, or lower optimizer.lr", found.in_words(), recipe.init)
        else:
            log.info("%s", found.in_words())
        if found.split == "train" and recipe.validation.hold_out is None:
            log.warning("That cannot show overfitting; validation.hold_out=0.2 holds images out")
        return model, found

    @torch.no_grad()
    def _encode(self, model: Any, head: Any, images: ImageSet) -> Encoded:
        """Each image goes to exactly one rank, and ranks talk only once, at the end."""
        trainer = self._trainer
        dist = self._trainer.dist
        parts = []
        own = images.subset(np.arange(len(images))[dist.shard(len(images))])
        recipe = trainer.plan.recipe
        most = (
            _CPU_BATCH if dist.device.type == "cpu" and trainer.backbone.image_size > 64 else _BATCH
        )
        size = min(most, recipe.micro_batch_size or most)
        batches = _Preprocessed(own, trainer.backbone.preprocessing, size)
        unreadable: list[str] = []
        steps = range(math.ceil(len(own) / size))
        with progress("Validating", len(steps)) as advance:
            for pixels, labels, faults in loader(batches, steps, recipe.workers, dist):
                unreadable += faults
                advance()
                if len(labels):
                    pixels = pixels.to(
                        dist.device, head.weight.dtype, memory_format=torch.channels_last
                    )
                    with hardware.autocast(dist.device, trainer.encoder.autocast):
                        features = PooledFeatures(model)(pixels).to(pixels.dtype)
                    found = features.float(), head(features).argmax(dim=1), labels
                    parts.append([part.cpu().numpy() for part in found])
        ranks = dist.collect((parts, unreadable))
        for fault in (fault for _, faults in ranks for fault in faults):
            self._warn_once(fault, f"{fault}; it is left out of the validation metrics")
        parts = [part for encoded, _ in ranks for part in encoded]
        if not parts:
            raise UnreadableImageError("no image to validate on can be read; check the data")
        return Encoded(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _score(self, head: Any, gallery: Encoded, held_out: Encoded | None) -> dict[str, float]:
        features, _, labels = gallery
        if len(labels) < 2 or not np.isfinite(features).all():
            return {}
        classes, means = class_means(features, labels)
        weight = head.weight.detach().cpu().numpy()[classes]
        bias = (
            np.zeros(len(classes))
            if head.bias is None
            else head.bias.detach().cpu().numpy()[classes]
        )
        values = {
            "train/knn": knn_top1(features[::2], labels[::2], features[1::2], labels[1::2]),
            "train/pc_id": pc_id(features),
            "train/nc1": nc1(features, labels),
            "train/nc2": nc2(weight),
            "train/nc3": nc3(weight, means),
            "train/nc4": nc4(weight, bias, means),
        }
        values |= {f"train/{key}": value for key, value in self._trainer.method.measure().items()}
        sample = features[:_RANKED_IMAGES], labels[:_RANKED_IMAGES]  # it is ordered by class
        ranked = rank_gallery(*sample, *sample, leave_one_out=True)
        if len(ranked.queries):
            values["train/map"] = 100 * float(ranked.average_precision.mean())
        if sign := sign_of_collapse(features, len(classes)):
            self._warn_once("collapse", f"the features are collapsing: {sign}. {self._remedy()}")
        if held_out is None or not np.isfinite(held_out.features).all():
            return values
        return values | {
            "val/images": len(held_out.labels),
            "val/top1": 100 * float((held_out.predictions == held_out.labels).mean()),
            "val/knn": knn_top1(features, labels, held_out.features, held_out.labels),
            "val/pc_id": pc_id(held_out.features),
            "val/nc1": nc1(held_out.features, held_out.labels),
        }

    def _remedy(self) -> str:
        recipe = self._trainer.plan.recipe
        changes = ["lower optimizer.lr", "lengthen schedule.warmup_epochs"]
        if hasattr(recipe.method, "decorr"):
            changes.insert(0, "bring method.decorr between 0.02 and 0.1")
        if recipe.optimizer.name == "sgd" and not self._trainer.method.per_sample:
            changes.insert(0, "use optimizer=adamw")
        return f"If that lasts, {', or '.join(changes)}."

    def _warn_once(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            log.warning(message)


def sign_of_collapse(features: NDArray[np.float32], classes: int) -> str | None:
    """Say how features have lost their variety. K classes may rightly fill only K - 1 axes."""
    if (
        len(features) > 1
        and features.std(axis=0).sum() <= 1e-3 * np.abs(features).mean(axis=0).sum()
    ):
        return "all images have nearly the same"
    components = round(pc_id(features) * features.shape[1])
    if 4 * components <= min(classes - 1, 16):
        return f"{components} of {features.shape[1]} directions hold 95% of their variance"
    return None


class _Preprocessed(Dataset[tuple[Any, Any, list[str]]]):
    def __init__(self, images: ImageSet, preprocessing: Preprocessing, size: int) -> None:
        self._images, self._preprocessing, self._size = images, preprocessing, size

    def __getitem__(self, batch: int) -> tuple[Any, Any, list[str]]:
        decoded, kept, faults = [], [], []
        for index in range(len(self._images))[batch * self._size : (batch + 1) * self._size]:
            try:
                decoded.append(self._images.image(index))
                kept.append(index)
            except UnreadableImageError as error:
                faults.append(str(error))
        return self._preprocessing(decoded), self._images.labels[kept], faults


def _sample(images: ImageSet, per_class: int) -> ImageSet:
    """Sample some images of each class, and order them by class."""
    order = np.lexsort((random_bits("gallery", np.arange(len(images))), images.labels))
    labels = images.labels[order]
    place_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
    return images.subset(order[place_in_class < per_class])


def _snapshot(model: Any) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
