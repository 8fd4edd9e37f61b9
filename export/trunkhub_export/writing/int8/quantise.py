"""From a float graph and calibration images to an int8 graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import onnx

from trunkhub.core.console import log, progress
from trunkhub.core.errors import InputError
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
_AIM = 0.99  # a mean cosine worth a few float layers, even if the floor is lower
_MARGIN = 0.8  # of the allowed error: the images that check the file are not these


@dataclass(frozen=True)
class Quantised:
    model: onnx.ModelProto
    int8_layers: int
    float_layers: int


def quantise(
    model: onnx.ModelProto, batches: CalibrationBatches, floor: float, *, with_scores: bool = False
) -> Quantised:
    """Quantise `model`, which is consumed, aiming at a mean cosine of `floor` with it.

    Only calibration images are seen here. Whether the floor is reached is for the check to say.
    `with_scores` says that only the first output holds features.
    """
    layers, count = worth_quantising(model.graph), len(find_layers(model.graph))
    if not layers:
        raise InputError("this model has no layer that int8 can speed up; drop --int8")
    rounded, grids = _calibrate(model, layers, batches)
    batches_to_check = list(islice(batches, _CHECK_BATCHES))
    expected = _outputs(model, batches_to_check)[: 1 if with_scores else None]

    def build(chosen: Sequence[Layer]) -> onnx.ModelProto:
        return write_qdq(model, {layer: rounded[layer] for layer in chosen}, grids)

    def error(chosen: Sequence[Layer]) -> float:
        found = _outputs(build(chosen), batches_to_check)
        each_output = list(map(cosines, expected, found[: len(expected)]))
        return 1 - float(np.min(each_output, axis=0).mean())

    allowed, aim = (_MARGIN * (1 - cosine) for cosine in (floor, max(floor, _AIM)))
    chosen = _robust_layers(layers, _segments(layers), error, allowed, aim)
    log.info("%d of %d layers are int8", len(chosen), count)
    return Quantised(build(chosen), len(chosen), count - len(chosen))


def _calibrate(
    model: onnx.ModelProto, layers: Sequence[Layer], batches: CalibrationBatches
) -> tuple[dict[Layer, Rounded], dict[str, Grid]]:
    graph = model.graph
    random = np.random.default_rng(0)
    names = sorted({*integer_tensors(graph, layers), *(layer.source for layer in layers)})
    extremes, headroom = channel_extremes(model, names, batches)
    if not all(np.isfinite(pair).all() for pair in extremes.values()):
        raise InputError("the model's activations are not finite; its weights may be damaged")
    equalise(graph, layers, extremes, headroom)
    sources = [layer.source for layer in layers]
    smooth(graph, layers, extremes)
    headroom |= {layer.source: headroom[old] for layer, old in zip(layers, sources, strict=True)}
    store_weights(graph, layers)
    names, tokens = sorted(extremes), token_tensors(graph)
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
    ends = np.flatnonzero(reach == np.arange(len(layers))) + 1
    cuts = [0, *(run[-1] for run in np.array_split(ends, min(len(ends), _MOST_SEGMENTS)))]
    return [layers[start:end] for start, end in pairwise(cuts)]


def _robust_layers(
    layers: list[Layer],
    segments: Sequence[Sequence[Layer]],
    error: Callable[[Sequence[Layer]], float],
    allowed: float,
    aim: float,
) -> list[Layer]:
    """Leave the most sensitive segments in float.

    Up to half of the layers are given for an error of `allowed`, and up to a fifth for `aim`.
    """
    if (found := error(layers)) <= aim:
        return layers
    harms = []
    with progress("Finding sensitive layers", len(segments)) as advance:
        for segment in segments:
            harms.append(error(segment))
            advance()
    chosen = layers
    for worst in np.argsort(harms)[::-1]:
        fewer = [layer for layer in chosen if layer not in segments[worst]]
        if len(fewer) < len(layers) * (0.5 if found > allowed else 0.8):
            break
        if (found := error(chosen := fewer)) <= aim:
            break
    return chosen


def _outputs(model: onnx.ModelProto, batches: Sequence[Floats]) -> list[Floats]:
    session = open_session(model.SerializeToString())
    results = [session.run(None, {model.graph.input[0].name: batch}) for batch in batches]
    return [np.concatenate(output) for output in zip(*results, strict=True)]
