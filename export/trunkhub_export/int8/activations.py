"""Watching a float graph's activations on the calibration images, in constant memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from trunkhub.console import progress
from trunkhub.data.dataset import ImageSet
from trunkhub.data.preprocessing import Preprocessing
from trunkhub_export.arrays import Floats
from trunkhub_export.extractors.providers import open_session

LEVELS = 255
_BATCH_SIZE = 4  # every activation of a batch is in memory at once
_BINS = 2048
_VALUES_PER_BATCH = 2**16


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
) -> dict[str, Floats]:
    """Return the least and greatest value, (2, C), of each map's channels, counting zero in.

    A tensor that is not a map counts as one channel.
    """
    extremes: dict[str, Floats] = {}
    for tensors in watch(model, names, batches, "Calibrating (1 of 2)"):
        for name, values in tensors.items():
            axes = (0, 2, 3) if values.ndim == 4 else None
            low, high = extremes.get(name, (0, 0))
            pair = [np.minimum(low, values.min(axes)), np.maximum(high, values.max(axes))]
            extremes[name] = np.array(pair, np.float32).reshape(2, -1)
    return extremes


@dataclass(frozen=True)
class Grid:
    """The uint8 form of a tensor: `value = scale * (integer - zero)`."""

    scale: float
    zero: int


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
        lows, highs = self._low * fractions, self._high * fractions
        below = np.maximum(lows[:, None] - centres, 0) ** 2 @ self._counts
        above = np.maximum(centres - highs[:, None], 0) ** 2 @ self._counts
        steps = (highs - lows[:, None]) / LEVELS
        errors = below[:, None] + above + self._counts.sum() * steps**2 / 12
        best = np.unravel_index(errors.argmin(), errors.shape)
        scale = float(steps[best])
        return Grid(scale, round(-float(lows[best[0]]) / scale))
