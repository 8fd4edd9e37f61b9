"""Watching a float graph's activations on the calibration images, in constant memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from trunkhub.core.console import progress
from trunkhub.data.dataset import ImageSet
from trunkhub.data.preprocessing import Preprocessing
from trunkhub_export.arrays import Floats
from trunkhub_export.running.backends.providers import open_session
from trunkhub_export.writing.int8.layers import token_tensors

LEVELS = 255
_BATCH_SIZE = 4  # every activation of a batch is in memory at once
_BINS = 2048
_VALUES_PER_BATCH = 2**16
_ERRATIC = 0.9  # the quantile of channels that sets a tensor's headroom


@dataclass(frozen=True)
class CalibrationBatches:
    """Preprocessed images that can be gone through again without being kept."""

    images: ImageSet
    preprocessing: Preprocessing

    def __iter__(self) -> Iterator[Floats]:
        for start in range(0, len(self.images), _BATCH_SIZE):
            indices = range(start, min(start + _BATCH_SIZE, len(self.images)))
            yield self.preprocessing([self.images.image(index) for index in indices])


def watch(
    model: onnx.ModelProto, names: Sequence[str], batches: CalibrationBatches, label: str
) -> Iterator[dict[str, Floats]]:
    """Yield the named tensors for each batch."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    with progress(label, len(batches.images)) as advance:
        for batch in batches:
            outputs = session.run(names, {model.graph.input[0].name: batch})
            yield dict(zip(names, outputs, strict=True))
            advance(len(batch))


def channel_extremes(
    model: onnx.ModelProto, names: Sequence[str], batches: CalibrationBatches
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Return each tensor's least and greatest value in each channel, (2, C), and its headroom.

    Zero is counted in. The headroom is how far, in its more erratic channels, the loudest image
    exceeds all the others. The next image may exceed that one as far.
    """
    tokens = token_tensors(model.graph)
    extremes: dict[str, Floats] = {}
    loudest: dict[str, Floats] = {}  # the two greatest peaks of different images, (2, C)
    for tensors in watch(model, names, batches, "Calibrating (1 of 2)"):
        for name, values in tensors.items():
            if name not in tokens:
                values = np.moveaxis(values, 1, -1)
            values = values.reshape(len(values), -1, values.shape[-1])  # (N, positions, C)
            lows = values.min(axis=1)
            highs = values.max(axis=1)
            zeros = np.zeros((2, lows.shape[1]), np.float32)
            every = np.concatenate([extremes.get(name, zeros), lows, highs])
            extremes[name] = np.array([every.min(axis=0), every.max(axis=0)])
            peaks = np.concatenate([loudest.get(name, zeros), np.maximum(-lows, highs)])
            loudest[name] = np.sort(peaks, axis=0)[-2:]
    return extremes, {name: _headroom(*pair) for name, pair in loudest.items()}


def _headroom(second: Floats, first: Floats) -> float:
    quiet = 0.1 * first.mean() + 1e-12  # a channel that hardly wakes says little
    return float(np.quantile((first + quiet) / (second + quiet), _ERRATIC))


@dataclass(frozen=True)
class Grid:
    """The uint8 form of a tensor: `value = scale * (integer - zero)`."""

    scale: float
    zero: int

    @staticmethod
    def spanning(low: float, high: float) -> "Grid":
        scale = max(float(high - low), 1e-6) / LEVELS
        return Grid(scale, round(-float(low) / scale))

    def widened(self, factor: float) -> "Grid":
        return Grid(self.scale * factor, self.zero)


class Histogram:
    """Counts a sample of a tensor's values, to choose its grid."""

    def __init__(self, low: float, high: float) -> None:
        self._low = low
        self._high = max(high, 1e-6)
        self._counts = np.zeros(_BINS)

    def add(self, values: Floats, random: np.random.Generator) -> None:
        flat = values.ravel()
        if len(flat) > _VALUES_PER_BATCH:
            flat = flat[random.integers(len(flat), size=_VALUES_PER_BATCH)]
        places = (flat[flat != 0] - self._low) * (_BINS / (self._high - self._low))  # 0 is exact
        self._counts += np.bincount(places.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)

    def grid(self) -> Grid:
        """Return the grid with the least squared error of clipping and rounding together."""
        edges = np.linspace(self._low, self._high, _BINS + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        fractions = np.geomspace(1, 0.02, 64)
        # Each of 64 lower ends is tried with each of 64 upper ends. A value beyond an end costs
        # its squared distance from it, and rounding costs step^2 / 12 on average.
        lows = self._low * fractions
        highs = self._high * fractions
        below = np.maximum(lows[:, None] - centres, 0) ** 2 @ self._counts
        above = np.maximum(centres - highs[:, None], 0) ** 2 @ self._counts
        steps = (highs - lows[:, None]) / LEVELS
        errors = below[:, None] + above + self._counts.sum() * steps**2 / 12
        best = np.unravel_index(errors.argmin(), errors.shape)
        scale = float(steps[best])
        return Grid(scale, round(-float(lows[best[0]]) / scale))
