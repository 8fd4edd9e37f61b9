"""Comparing a reloaded export with the eager model, on real images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from trunkhub.core.console import progress
from trunkhub.data.dataset import ImageSet
from trunkhub_export.arrays import Floats
from trunkhub_export.metadata import GraphOptions
from trunkhub_export.running.backends.pytorch import forward
from trunkhub_export.running.extractor import Extractor
from trunkhub_export.running.similarity import cosines, neighbour_agreement
from trunkhub_export.writing.graphs import Graph

BATCH_SIZES = (1, 3, 12)
"""The last one repeats. The traced size is not among them."""

_FEWEST_FOR_NEIGHBOURS = 16


@dataclass(frozen=True)
class Limits:
    """What an export must reach."""

    cosine: float
    """The least mean cosine."""
    relative_error: float = np.inf
    """The largest error, as a fraction of the largest value that the eager model gave."""
    neighbours: float = 0
    """The least percentage of images that keep their nearest neighbour."""
    agreement: float = 0
    """The least percentage of images that keep their best class."""
    worst_cosine: float = -1
    """The least cosine of any image."""

    def faults(self, metrics: dict[str, float | None]) -> list[str]:
        """Word each limit that `metrics` break."""
        cosine, error = metrics["cosine_mean"], metrics["relative_error"]
        if cosine is None or error is None:
            return ["some outputs are not finite"]
        faults = []
        if cosine < self.cosine:
            faults.append(f"the mean cosine is {cosine:.6f}, below {self.cosine}")
        if error > self.relative_error:
            faults.append(f"the largest relative error is {error:.2g}, above {self.relative_error}")
        worst = metrics.get("cosine_min")
        if worst is not None and worst < self.worst_cosine:
            faults.append(f"one image has a cosine of {worst:.3f}, below {self.worst_cosine}")
        kept = metrics["neighbour_agreement"]
        if kept is not None and kept < self.neighbours:
            faults.append(f"{kept:.0f}% of nearest neighbours agree, below {self.neighbours:.0f}%")
        kept = metrics.get("top1_agreement")
        if kept is not None and kept < self.agreement - 1e-9:
            faults.append(f"{kept:.1f}% keep their best class, below {self.agreement:.1f}%")
        return faults


def limits_for(
    options: GraphOptions, count: int, min_cosine: float | None, min_agreement: float | None
) -> Limits:
    """Return the limits for a kind of export that is checked on `count` images.

    A cosine that is lowered waives all other limits but that on the best class.
    """
    if options.precision == "int8":
        limits = Limits(0.98, neighbours=50, agreement=97, worst_cosine=0.9)
    elif options.preprocess:
        # The graph's resizing differs from Pillow's by a grey level here and there. One feature
        # of a whitened embedding can then be far off while no answer changes, so it has no limit.
        limits = Limits(0.998, neighbours=75, agreement=90, worst_cosine=0.98)
    elif options.precision == "fp16":
        limits = Limits(0.999, relative_error=0.05, neighbours=75, agreement=90)
    else:
        limits = Limits(0.9999, relative_error=0.001, neighbours=90)

    if min_agreement is None:
        # However few the images are, one of them may be a near tie between two classes.
        min_agreement = min(limits.agreement, 100 * (count - 1) / count)
    if min_cosine is not None and min_cosine < limits.cosine:
        return Limits(min_cosine, agreement=min_agreement)
    return replace(limits, cosine=min_cosine or limits.cosine, agreement=min_agreement)


def measure(
    graph: Graph, export: Extractor, images: ImageSet, device: torch.device
) -> dict[str, float | None]:
    """Run both on `images`, and return the metrics of a parity result."""
    module = graph.module.to(device)
    comparison = Comparison(_classifier(graph), with_scores=graph.info.options.scores)
    with progress("Checking the export", len(images)) as advance:
        for expected_input, given_input, is_new in _test_batches(graph, images):
            expected = forward(module, expected_input, device)
            comparison.add(expected, list(export.outputs(given_input).values()), is_new)
            advance(len(given_input) * is_new)
    return comparison.metrics()


def _classifier(graph: Graph) -> Callable[[Floats], Floats] | None:
    """Return what turns the last output into values that are highest for the best class."""
    options = graph.info.options
    return np.asarray if options.scores or options.returns == "logits" else graph.head


def _test_batches(graph: Graph, images: ImageSet) -> Iterator[tuple[Floats, NDArray[Any], bool]]:
    """Yield the eager input, the export's input, and whether the images are new."""
    preprocessing, raw = graph.info.preprocessing, graph.info.options.preprocess
    start = 0
    for size in chain(BATCH_SIZES, repeat(BATCH_SIZES[-1])):
        if start >= len(images):
            break
        batch = [images.image(index) for index in range(start, min(start + size, len(images)))]
        for _, same in groupby(batch, lambda image: raw and image.size):
            yield *_inputs(graph, list(same)), True
        start += size
    # However few or uniform the images are, try another batch size and other shapes.
    few = [images.image(index % len(images)) for index in range(BATCH_SIZES[1])]
    if raw:
        for width, height in ((97, 50), (333, 500), (preprocessing.input_size[2],) * 2):
            yield *_inputs(graph, [image.resize((width, height)) for image in few]), False
    elif len(images) <= BATCH_SIZES[1]:
        yield *_inputs(graph, few), False
    for sides in graph.other_sizes:
        resized = preprocessing.model_copy(update={"input_size": (3, *sides)})(few)
        yield resized, resized, False


def _inputs(graph: Graph, batch: Sequence[Image.Image]) -> tuple[Floats, NDArray[Any]]:
    normalised = graph.info.preprocessing(batch)
    if graph.info.options.preprocess:
        return normalised, np.stack([np.asarray(image) for image in batch])
    return normalised, normalised


class Comparison:
    """Gathers the differences between eager and exported outputs, batch by batch."""

    def __init__(
        self, classifier: Callable[[Floats], Floats] | None = None, *, with_scores: bool = False
    ) -> None:
        self._classifier = classifier
        # Scores are judged by the class that they choose, and not by their direction.
        self._compared = slice(1 if with_scores else None)
        self._same_class: list[bool] = []
        self._cosines: list[NDArray[np.float64]] = []
        self._errors: list[list[float]] = []
        self._peaks: list[list[float]] = []
        self._vectors: list[tuple[Floats, Floats]] = []

    def add(self, expected: Sequence[Floats], given: Sequence[Floats], is_new: bool = True) -> None:
        """Take one batch. Each list has an array for every output."""
        for wanted, got in zip(expected, given, strict=True):
            if wanted.shape != got.shape:
                raise ValueError(f"it returned the shape {got.shape} in place of {wanted.shape}")
        expected_features = expected[self._compared]
        given_features = given[self._compared]
        with np.errstate(invalid="ignore"):
            each_output = list(map(cosines, expected_features, given_features))
            self._cosines.append(np.min(each_output, axis=0))
            self._errors.append([np.abs(a - b).max() for a, b in zip(expected, given, strict=True)])
        self._peaks.append([np.abs(output).max() for output in expected])
        if is_new:
            self._vectors.append((_pooled(expected_features[-1]), _pooled(given_features[-1])))
        if is_new and self._classifier is not None and np.isfinite(given[-1]).all():
            wanted, got = (self._classifier(side[-1]).argmax(axis=1) for side in (expected, given))
            self._same_class += (wanted == got).tolist()

    def metrics(self) -> dict[str, float | None]:
        errors, peaks = np.max(self._errors, axis=0), np.max(self._peaks, axis=0)
        if not np.isfinite(errors).all():
            return {"cosine_mean": None, "relative_error": None}
        every = np.concatenate(self._cosines)
        expected, given = (np.concatenate(side) for side in zip(*self._vectors, strict=True))
        enough = len(expected) >= _FEWEST_FOR_NEIGHBOURS
        return {
            "max_error": float(errors.max()),
            "relative_error": float((errors / np.maximum(peaks, 1e-30)).max()),
            "cosine_mean": float(every.mean()),
            "cosine_min": float(every.min()),
            "neighbour_agreement": neighbour_agreement(expected, given) if enough else None,
            "top1_agreement": 100 * float(np.mean(self._same_class)) if self._same_class else None,
        }


def _pooled(output: Floats) -> Floats:
    return output.reshape(*output.shape[:2], -1).mean(axis=2)
