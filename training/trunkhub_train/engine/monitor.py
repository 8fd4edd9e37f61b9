"""Measures the model between epochs: accuracy, neighbours and the geometry of its features."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import Dataset

from trunkhub.core import hardware
from trunkhub.core.console import log, progress
from trunkhub.core.randomness import random_bits
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.models.features import PooledFeatures
from trunkhub_eval.metrics.geometry import class_means, nc1, nc2, nc3, nc4, pc_id
from trunkhub_eval.metrics.neighbours import knn_top1, rank_gallery
from trunkhub_train.engine.batches import loader
from trunkhub_train.engine.norms import evaluating
from trunkhub_train.engine.trainer import Trainer

_BATCH_SIZE = 128
_CPU_BATCH_SIZE = 16
"""For images above 64 px, more of which would overflow a CPU's cache."""
_MOST_RANKED_IMAGES = 2000


class Encoded(NamedTuple):
    features: NDArray[np.float32]
    """(N, D)"""
    predictions: NDArray[np.int64]
    labels: NDArray[np.int64]


class Monitor:
    """It only measures: it keeps no metrics, and changes no weights. All ranks must call it."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._train_sample = _sample(trainer.plan.train, trainer.plan.gallery_size)
        self._warned: set[str] = set()

    @property
    def images(self) -> int:
        """The images that one measurement encodes."""
        return len(self._train_sample) + len(self._trainer.plan.validation or ())

    def measure(self, model: nn.Module, head: Any) -> dict[str, float]:
        """Measure a sample of the training images, and all validation images."""
        validation_images = self._trainer.plan.validation
        validation = None
        with evaluating(model):
            train = self.encode(model, head, self._train_sample)
            if validation_images is not None:
                validation = self.encode(model, head, validation_images)
        return self._trainer.dist.on_rank_zero(lambda: self._score(head, train, validation))

    def measure_pretrained(self) -> dict[str, float]:
        """Measure `init` before any step. Its head is new, so only neighbours say anything."""
        model, head = self._trainer.evaluation_model()
        metrics = self.measure(model, head)
        keys = ("train/knn", "train/map", "val/knn")
        return {key: metrics[key] for key in keys if key in metrics}

    def seconds_per_image(self) -> float:
        """Time the encoding of a few images, for a dry run."""
        model, head = self._trainer.evaluation_model()
        count = min(len(self._train_sample), 32 * self._trainer.dist.world_size)
        images = self._train_sample.subset(np.arange(count))
        with evaluating(model):
            self.encode(model, head, images)  # The first pass sets up the kernels.
            started_at = time.perf_counter()
            self.encode(model, head, images)
        return (time.perf_counter() - started_at) / count

    @torch.no_grad()
    def encode(self, model: nn.Module, head: Any, images: ImageSet) -> Encoded:
        """Each image goes to exactly one rank, and ranks talk only once, at the end."""
        trainer = self._trainer
        dist = trainer.dist
        local_images = images.subset(np.arange(len(images))[dist.shard(len(images))])
        batch_size = self._batch_size()
        batches = _PreprocessedBatches(local_images, trainer.backbone.preprocessing, batch_size)
        steps = range(math.ceil(len(local_images) / batch_size))

        local_parts = []
        local_errors: list[str] = []
        with progress("Validating", len(steps)) as advance:
            for pixels, labels, errors in loader(batches, steps, trainer.plan.recipe.workers, dist):
                local_errors += errors
                advance()
                if len(labels):
                    local_parts.append(self._encode_batch(model, head, pixels, labels))

        parts = []
        for parts_of_rank, errors in dist.collect((local_parts, local_errors)):
            parts += parts_of_rank
            for error in errors:
                self._warn_once(error, f"{error}; it is left out of the validation metrics")
        if not parts:
            raise UnreadableImageError("no image to validate on can be read; check the data")
        return Encoded(
            features=np.concatenate([part.features for part in parts]),
            predictions=np.concatenate([part.predictions for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
        )

    def _encode_batch(self, model: nn.Module, head: Any, pixels: Tensor, labels: Tensor) -> Encoded:
        device = self._trainer.dist.device
        pixels = pixels.to(device, head.weight.dtype, memory_format=torch.channels_last)
        with hardware.autocast(device, self._trainer.encoder.autocast):
            features = PooledFeatures(model)(pixels).to(pixels.dtype)
        predictions = head(features).argmax(dim=1)
        return Encoded(features.float().cpu().numpy(), predictions.cpu().numpy(), labels.numpy())

    def _batch_size(self) -> int:
        trainer = self._trainer
        is_large_on_cpu = trainer.dist.device.type == "cpu" and trainer.backbone.image_size > 64
        size = _CPU_BATCH_SIZE if is_large_on_cpu else _BATCH_SIZE
        return min(size, trainer.plan.recipe.micro_batch_size or size)

    def _score(self, head: Any, train: Encoded, validation: Encoded | None) -> dict[str, float]:
        if len(train.labels) < 2 or not np.isfinite(train.features).all():
            return {}
        metrics = self._score_train(head, train)
        symptom = sign_of_collapse(train.features, len(np.unique(train.labels)))
        if symptom:
            self._warn_once("collapse", f"the features are collapsing: {symptom}. {self._remedy()}")
        if validation is not None and np.isfinite(validation.features).all():
            metrics |= _score_validation(train, validation)
        return metrics

    def _score_train(self, head: Any, train: Encoded) -> dict[str, float]:
        features = train.features
        labels = train.labels
        classes, means = class_means(features, labels)
        weight = head.weight.detach().cpu().numpy()[classes]  # (K, D)
        if head.bias is None:
            bias = np.zeros(len(classes))
        else:
            bias = head.bias.detach().cpu().numpy()[classes]

        # The sample is ordered by class, so every other image makes two halves with all classes.
        metrics = {
            "train/knn": knn_top1(features[::2], labels[::2], features[1::2], labels[1::2]),
            "train/pc_id": pc_id(features),
            "train/nc1": nc1(features, labels),
            "train/nc2": nc2(weight),
            "train/nc3": nc3(weight, means),
            "train/nc4": nc4(weight, bias, means),
        }
        metrics |= {f"train/{key}": value for key, value in self._trainer.method.measure().items()}

        # Its first images are whole classes, so each has its matches among them.
        features = features[:_MOST_RANKED_IMAGES]
        labels = labels[:_MOST_RANKED_IMAGES]
        ranked = rank_gallery(features, labels, features, labels, leave_one_out=True)
        if len(ranked.queries):
            metrics["train/map"] = 100 * float(ranked.average_precision.mean())
        return metrics

    def _remedy(self) -> str:
        recipe = self._trainer.plan.recipe
        changes = []
        if recipe.optimizer.name == "sgd" and not self._trainer.method.per_sample:
            changes.append("use optimizer=adamw")
        if hasattr(recipe.method, "decorr"):
            changes.append("bring method.decorr between 0.02 and 0.1")
        changes += ["lower optimizer.lr", "lengthen schedule.warmup_epochs"]
        return f"If that lasts, {', or '.join(changes)}."

    def _warn_once(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            log.warning(message)


def _score_validation(train: Encoded, validation: Encoded) -> dict[str, float]:
    return {
        "val/images": len(validation.labels),
        "val/top1": 100 * float((validation.predictions == validation.labels).mean()),
        "val/knn": knn_top1(train.features, train.labels, validation.features, validation.labels),
        "val/pc_id": pc_id(validation.features),
        "val/nc1": nc1(validation.features, validation.labels),
    }


def sign_of_collapse(features: NDArray[np.float32], classes: int) -> str | None:
    """Say how features (N, D) have lost their variety, if they have."""
    spread = features.std(axis=0).sum()
    magnitude = np.abs(features).mean(axis=0).sum()
    if len(features) > 1 and spread <= 1e-3 * magnitude:
        return "all images have nearly the same"

    # K classes may rightly fill only K - 1 directions, so only a quarter of that is suspect.
    width = features.shape[1]
    directions = round(pc_id(features) * width)
    if 4 * directions <= min(classes - 1, 16):
        return f"{directions} of {width} directions hold 95% of their variance"
    return None


class _PreprocessedBatches(Dataset[tuple[Any, Any, list[str]]]):
    """Each item holds a batch's pixels and labels, and the errors of the images left out."""

    def __init__(self, images: ImageSet, preprocessing: Preprocessing, batch_size: int) -> None:
        self._images = images
        self._preprocessing = preprocessing
        self._batch_size = batch_size

    def __getitem__(self, batch: int) -> tuple[Any, Any, list[str]]:
        first = batch * self._batch_size
        decoded = {}
        errors = []
        for index in range(first, min(first + self._batch_size, len(self._images))):
            try:
                decoded[index] = self._images.image(index)
            except UnreadableImageError as error:
                errors.append(str(error))
        pixels = self._preprocessing(list(decoded.values()))
        return pixels, self._images.labels[list(decoded)], errors


def _sample(images: ImageSet, per_class: int) -> ImageSet:
    """Sample some images of each class, and order them by class."""
    shuffle_keys = random_bits("gallery", np.arange(len(images)))
    order = np.lexsort((shuffle_keys, images.labels))
    labels = images.labels[order]
    place_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
    return images.subset(order[place_in_class < per_class])
