"""From a float graph and calibration images to an int8 graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import onnx

from trunkhub.core.console import log, progress
from trunkhub.core.errors import InputError, as_option
from trunkhub_export.arrays import Floats
from trunkhub_export.running.backends.providers import open_session
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.int8.activations import (
    CalibrationBatches,
    Grid,
    Histogram,
    channel_extremes,
    watch,
)
from trunkhub_export.writing.int8.equalise import equalise, smooth
from trunkhub_export.writing.int8.layers import (
    Layer,
    find_layers,
    integer_tensors,
    store_weights,
    token_tensors,
    worth_quantising,
)
from trunkhub_export.writing.int8.qdq import write_qdq
from trunkhub_export.writing.int8.rounding import Moments, Rounded, round_layer

_CHECK_BATCHES = 6
_MOST_SEGMENTS = 16
_GOOD_COSINE = 0.99  # a mean cosine that is worth a few float layers, even if less is asked for
_MARGIN = 0.8  # of the allowed error: the images that check the file are not these


@dataclass(frozen=True)
class Quantised:
    model: onnx.ModelProto
    int8_layers: int
    float_layers: int


def quantise(
    model: onnx.ModelProto,
    batches: CalibrationBatches,
    min_cosine: float,
    *,
    with_scores: bool = False,
) -> Quantised:
    """Quantise `model`, which is consumed, aiming at a mean cosine of `min_cosine` with it.

    Only calibration images are seen here. Whether the cosine is reached is for the check to say.
    `with_scores` says that only the first output holds features.
    """
    layers = worth_quantising(model.graph)
    num_layers = len(find_layers(model.graph))
    if not layers:
        raise InputError(
            f"this model has no layer that int8 can speed up; drop {as_option('int8')}"
        )
    rounded, grids = calibrate_layers(model, layers, batches)
    batches_to_check = list(islice(batches, _CHECK_BATCHES))
    expected = _outputs(model, batches_to_check)
    if with_scores:
        expected = expected[:1]

    def build(chosen: Sequence[Layer]) -> onnx.ModelProto:
        return write_qdq(model, {layer: rounded[layer] for layer in chosen}, grids)

    def error(chosen: Sequence[Layer]) -> float:
        actual = _outputs(build(chosen), batches_to_check)
        each_output = list(map(cosines, expected, actual[: len(expected)]))
        return 1 - float(np.min(each_output, axis=0).mean())

    allowed_error = _MARGIN * (1 - min_cosine)
    good_error = _MARGIN * (1 - max(min_cosine, _GOOD_COSINE))
    chosen = robust_layers(layers, _segments(layers), error, allowed_error, good_error)
    log.info("%d of %d layers are int8", len(chosen), num_layers)
    return Quantised(build(chosen), len(chosen), num_layers - len(chosen))


def calibrate_layers(
    model: onnx.ModelProto, layers: Sequence[Layer], batches: CalibrationBatches
) -> tuple[dict[Layer, Rounded], dict[str, Grid]]:
    """Return each layer's int8 weights and each tensor's grid. The model's weights are rescaled."""
    graph = model.graph
    random = np.random.default_rng(0)

    # The first pass finds each channel's range, by which the channels are evened out.
    names = sorted({*integer_tensors(graph, layers), *(layer.source for layer in layers)})
    extremes, headroom = channel_extremes(model, names, batches)
    if not all(np.isfinite(pair).all() for pair in extremes.values()):
        raise InputError("the model's activations are not finite; its weights may be damaged")
    equalise(graph, layers, extremes, headroom)
    sources = [layer.source for layer in layers]
    smooth(graph, layers, extremes)
    for layer, old_source in zip(layers, sources, strict=True):  # smoothing renames some tensors
        headroom[layer.source] = headroom[old_source]
    store_weights(graph, layers)

    # The second pass sees the evened tensors: their distribution, and each layer's covariance.
    names = sorted(extremes)
    tokens = token_tensors(graph)
    spans = {name: (extremes[name].min(), extremes[name].max()) for name in names}
    histograms = {name: Histogram(*spans[name]) for name in names if name not in tokens}
    moments = {layer: Moments(layer) for layer in layers}
    for tensors in watch(model, names, batches, "Calibrating (2 of 2)"):
        for name, histogram in histograms.items():
            histogram.add(tensors[name], random)
        for layer in layers:
            moments[layer].add(tensors[layer.source], random)

    # Tokens are never clipped: the few that stand out, as the class token does, matter most.
    grids = {
        name: Grid.spanning(*spans[name]) if name in tokens else histograms[name].grid()
        for name in names
    }
    grids = {name: grid.widened(headroom[name]) for name, grid in grids.items()}
    for node in graph.node:
        if node.op_type == "MaxPool" and {node.input[0], node.output[0]} <= grids.keys():
            grids[node.output[0]] = grids[node.input[0]]  # or it could not run on integers
    rounded = {
        layer: round_layer(layer, moments[layer], grids[layer.source].scale) for layer in layers
    }
    return rounded, grids


def _segments(layers: list[Layer]) -> list[list[Layer]]:
    """Cut the layers into runs, since each change between int8 and float costs time.

    The readers of one tensor stay together, as it is rounded if any of them is int8.
    """
    last_reader = {layer.source: index for index, layer in enumerate(layers)}
    reach = np.maximum.accumulate([last_reader[layer.source] for layer in layers])
    # A run may end after a layer only if no tensor that was read so far is read again later.
    ends = np.flatnonzero(reach == np.arange(len(layers))) + 1
    cuts = [0, *(run[-1] for run in np.array_split(ends, min(len(ends), _MOST_SEGMENTS)))]
    return [layers[start:end] for start, end in pairwise(cuts)]


def robust_layers(
    layers: list[Layer],
    segments: Sequence[Sequence[Layer]],
    error: Callable[[Sequence[Layer]], float],
    allowed_error: float,
    good_error: float,
) -> list[Layer]:
    """Return the layers to quantise, leaving the most sensitive segments in float.

    Up to half of the layers are given up to reach `allowed_error`, and up to a fifth for the
    smaller `good_error`.
    """
    current_error = error(layers)
    if current_error <= good_error:
        return layers
    errors_alone = []
    with progress("Finding sensitive layers", len(segments)) as advance:
        for segment in segments:
            errors_alone.append(error(segment))
            advance()

    chosen = layers
    for worst in np.argsort(errors_alone)[::-1]:
        fewer = [layer for layer in chosen if layer not in segments[worst]]
        least_fraction = 0.5 if current_error > allowed_error else 0.8
        if len(fewer) < least_fraction * len(layers):
            break
        chosen = fewer
        current_error = error(chosen)
        if current_error <= good_error:
            break
    return chosen


def _outputs(model: onnx.ModelProto, batches: Sequence[Floats]) -> list[Floats]:
    session = open_session(model.SerializeToString())
    results = [session.run(None, {model.graph.input[0].name: batch}) for batch in batches]
    return [np.concatenate(output) for output in zip(*results, strict=True)]
