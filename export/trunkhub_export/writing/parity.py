"""Comparing a reloaded export with the eager model, on real images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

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
        cosine = metrics["cosine_mean"]
        error = metrics["relative_error"]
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


class _TestBatch(NamedTuple):
    eager_input: Floats
    export_input: NDArray[Any]
    is_new: bool
    """False for images that come a second time, only to try another shape."""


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
        for batch in _test_batches(graph, images):
            expected = forward(module, batch.eager_input, device)
            actual = list(export.outputs(batch.export_input).values())
            comparison.add(expected, actual, batch.is_new)
            if batch.is_new:
                advance(len(batch.export_input))
    return comparison.metrics()


def _classifier(graph: Graph) -> Callable[[Floats], Floats] | None:
    """Return what turns the last output into values that are highest for the best class."""
    options = graph.info.options
    return np.asarray if options.scores or options.returns == "logits" else graph.head


def _test_batches(graph: Graph, images: ImageSet) -> Iterator[_TestBatch]:
    preprocessing = graph.info.preprocessing
    takes_raw_pixels = graph.info.options.preprocess
    start = 0
    for size in chain(BATCH_SIZES, repeat(BATCH_SIZES[-1])):
        if start >= len(images):
            break
        batch = [images.image(index) for index in range(start, min(start + size, len(images)))]
        if takes_raw_pixels:  # a batch of those holds images of one size
            for _, same_size in groupby(batch, lambda image: image.size):
                yield _test_batch(graph, list(same_size), is_new=True)
        else:
            yield _test_batch(graph, batch, is_new=True)
        start += size

    # However few or uniform the images are, try another batch size and other shapes.
    few = [images.image(index % len(images)) for index in range(BATCH_SIZES[1])]
    if takes_raw_pixels:
        side = preprocessing.input_size[2]
        for width, height in ((97, 50), (333, 500), (side, side)):
            yield _test_batch(graph, [image.resize((width, height)) for image in few], is_new=False)
    elif len(images) <= BATCH_SIZES[1]:
        yield _test_batch(graph, few, is_new=False)
    for sides in graph.other_sizes:
        resized = preprocessing.model_copy(update={"input_size": (3, *sides)})(few)
        yield _TestBatch(resized, resized, is_new=False)


def _test_batch(graph: Graph, images: Sequence[Image.Image], *, is_new: bool) -> _TestBatch:
    normalised = graph.info.preprocessing(images)
    if graph.info.options.preprocess:
        return _TestBatch(normalised, np.stack([np.asarray(image) for image in images]), is_new)
    return _TestBatch(normalised, normalised, is_new)


class Comparison:
    """Gathers the differences between eager and exported outputs, batch by batch."""

    def __init__(
        self, classifier: Callable[[Floats], Floats] | None = None, *, with_scores: bool = False
    ) -> None:
        self._classifier = classifier
        # With scores, the outputs are embeddings, scores and probabilities. Only the first has a
        # direction that means anything. The last is judged by the class that it chooses, because
        # a calibrated softmax magnifies the rounding of a near tie.
        self._by_cosine = slice(1 if with_scores else None)
        self._by_error = slice(2 if with_scores else None)
        self._is_finite = True
        self._cosines: list[NDArray[np.float64]] = []
        self._errors: list[list[float]] = []  # the largest of each batch and output
        self._peaks: list[list[float]] = []  # likewise, of the expected values
        self._expected_vectors: list[Floats] = []
        self._actual_vectors: list[Floats] = []
        self._keeps_class: list[bool] = []

    def add(
        self, expected: Sequence[Floats], actual: Sequence[Floats], is_new: bool = True
    ) -> None:
        """Take one batch. Each list has an array for every output."""
        for wanted, got in zip(expected, actual, strict=True):
            if wanted.shape != got.shape:
                raise ValueError(f"it returned the shape {got.shape} in place of {wanted.shape}")
        if not all(np.isfinite(output).all() for output in (*expected, *actual)):
            self._is_finite = False
            return

        pairs = list(zip(expected, actual, strict=True))
        features = pairs[self._by_cosine]
        self._cosines.append(np.min([cosines(wanted, got) for wanted, got in features], axis=0))
        self._errors.append([np.abs(wanted - got).max() for wanted, got in pairs[self._by_error]])
        self._peaks.append([np.abs(wanted).max() for wanted in expected[self._by_error]])
        if not is_new:
            return
        deepest_expected, deepest_actual = features[-1]
        self._expected_vectors.append(_pooled(deepest_expected))
        self._actual_vectors.append(_pooled(deepest_actual))
        if self._classifier is not None:
            expected_classes = self._classifier(expected[-1]).argmax(axis=1)
            actual_classes = self._classifier(actual[-1]).argmax(axis=1)
            self._keeps_class += (expected_classes == actual_classes).tolist()

    def metrics(self) -> dict[str, float | None]:
        if not self._is_finite:
            return {"cosine_mean": None, "relative_error": None}
        errors = np.max(self._errors, axis=0)  # one for each output
        peaks = np.max(self._peaks, axis=0)
        all_cosines = np.concatenate(self._cosines)
        expected = np.concatenate(self._expected_vectors)
        actual = np.concatenate(self._actual_vectors)
        has_neighbours = len(expected) >= _FEWEST_FOR_NEIGHBOURS
        keeps_class = self._keeps_class
        return {
            "max_error": float(errors.max()),
            "relative_error": float((errors / np.maximum(peaks, 1e-30)).max()),
            "cosine_mean": float(all_cosines.mean()),
            "cosine_min": float(all_cosines.min()),
            "neighbour_agreement": neighbour_agreement(expected, actual)
            if has_neighbours
            else None,
            "top1_agreement": 100 * float(np.mean(keeps_class)) if keeps_class else None,
        }


def _pooled(output: Floats) -> Floats:
    """Average (N, C, H, W) to (N, C). Embeddings stay as they are."""
    return output.reshape(*output.shape[:2], -1).mean(axis=2)
