"""Evening out the ranges of a map's channels, which all have to share one uint8 grid.

ReLU, max pooling and sums commute with a positive scale for each channel. So the convolutions
that write a channel can divide it by any factor that those which read it multiply back, and the
function stays the same (Nagel et al., 2019, "Data-Free Quantization Through Weight Equalization
and Bias Correction"). The factors here split the unevenness between activations and weights.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from trunkhub_export.arrays import Floats
from trunkhub_export.int8.layers import Layer, readers_of

_COMMUTING = ("Relu", "MaxPool", "Add")
_LEAST_FRACTION = 0.02  # a channel that calibration hardly woke may be louder on other images


def equalise(graph: onnx.GraphProto, layers: Sequence[Layer], extremes: dict[str, Floats]) -> None:
    """Rescale the weights of `layers`, and the `extremes` of the tensors between them to match."""
    for tensors, writers, readers in _linked(graph, layers):
        peaks = [np.abs(extremes[layer.source]).max(axis=0) for layer in readers]
        factors = np.sqrt(
            _fractions(peaks) / _fractions([_input_gains(layer) for layer in readers])
        )
        for layer in readers:
            grouped = _grouped(layer) * factors.reshape(layer.groups, 1, -1, 1)
            layer.weight = grouped.reshape(layer.weight.shape)
        for layer in writers:
            assert layer.bias is not None
            layer.weight = layer.weight / factors[:, None, None, None]
            layer.bias = layer.bias / factors
        for name in tensors & extremes.keys():
            extremes[name] = extremes[name] / factors


def _linked(
    graph: onnx.GraphProto, layers: Sequence[Layer]
) -> Iterator[tuple[set[str], list[Layer], list[Layer]]]:
    """Yield each set of tensors that must share factors, if only convolutions write and read it."""
    convolutions = [layer for layer in layers if layer.node.op_type == "Conv"]
    sets = {layer.target: {layer.target} for layer in convolutions}
    inner = {node.output[0]: node for node in graph.node if node.op_type in _COMMUTING}
    for target, node in inner.items():
        merged = {target}.union(*(sets.get(name, {name}) for name in node.input))
        sets.update(dict.fromkeys(merged, merged))
    known = inner.keys() | {layer.target for layer in convolutions}
    readers_by_tensor = readers_of(graph)
    for tensors in {id(linked): linked for linked in sets.values()}.values():
        nodes = [node for name in tensors for node in readers_by_tensor[name]]
        writers = [layer for layer in convolutions if layer.target in tensors]
        readers = [layer for layer in convolutions if layer.source in tensors]
        closed = tensors <= known and all(node.output and node.output[0] in known for node in nodes)
        if closed and readers and len({len(layer.weight) for layer in writers}) == 1:
            yield tensors, writers, readers


def _grouped(layer: Layer) -> Floats:
    """View the weights as (groups, outputs, inputs, taps)."""
    outputs, inputs, height, width = layer.weight.shape
    return layer.weight.reshape(layer.groups, outputs // layer.groups, inputs, height * width)


def _input_gains(layer: Layer) -> Floats:
    """Return how much of its filters' ranges each input channel takes up."""
    sizes = np.abs(_grouped(layer)).max(axis=3)
    fractions = sizes / np.maximum(sizes.max(axis=2, keepdims=True), 1e-12)
    return np.sqrt(np.square(fractions).mean(axis=1)).ravel()


def _fractions(sizes: Sequence[Floats]) -> Floats:
    """Return each channel's greatest size in any row, as a fraction of that row's greatest."""
    return np.max([row / max(row.max(), 1e-12) for row in sizes], axis=0).clip(_LEAST_FRACTION)
