"""Evening out the ranges of a map's channels, which all have to share one uint8 grid.

ReLU, max pooling and sums commute with a positive scale for each channel. So the convolutions
that write a channel can divide it by any factor that those which read it multiply back, and the
function stays the same (Nagel et al., 2019, "Data-Free Quantization Through Weight Equalization
and Bias Correction"). The factors here split the unevenness between activations and weights.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trunkhub_export.arrays import Floats
from trunkhub_export.writing.int8.layers import Layer, readers_of, token_tensors

_COMMUTING = ("Relu", "MaxPool", "Add")
_WEIGHT_FRACTIONS = (0.5, 0.75)
"""Of the activations' unevenness, the least and the most that the weights take on."""
_LEAST_FRACTION = 0.02  # a channel that calibration hardly woke may be louder on other images


def equalise(
    graph: onnx.GraphProto,
    layers: Sequence[Layer],
    extremes: dict[str, Floats],
    headroom: Mapping[str, float],
) -> None:
    """Rescale the weights of `layers`, and the `extremes` of the tensors between them to match."""
    for tensors, writers, readers in _linked(graph, layers):
        peaks = [np.abs(extremes[layer.source]).max(axis=0) for layer in readers]
        # Peaks that vary from image to image are trusted less.
        trust = 1 / min(headroom[layer.source] for layer in readers) ** 2
        factors = _absorb(peaks, readers, float(np.clip(trust, *_WEIGHT_FRACTIONS)))
        for layer in writers:
            assert layer.bias is not None
            layer.weight = layer.weight / factors[:, None, None, None]
            layer.bias = layer.bias / factors
        for name in tensors & extremes.keys():
            extremes[name] = extremes[name] / factors


def smooth(graph: onnx.GraphProto, layers: Sequence[Layer], extremes: dict[str, Floats]) -> None:
    """Do the same for the inputs of matrices (Xiao et al., 2023, "SmoothQuant").

    A LayerNorm that only they read takes the factors in. Anything else gets a product after it.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    readers_by_tensor = readers_of(graph)
    for name in sorted(token_tensors(graph) & {layer.source for layer in layers}):
        readers = [layer for layer in layers if layer.source == name]
        factors = _absorb([np.abs(extremes[name]).max(axis=0)], readers, _WEIGHT_FRACTIONS[0])
        place, writer = next((i, node) for i, node in enumerate(graph.node) if name in node.output)
        affine = [constants.get(each) for each in writer.input[1:]]
        is_norm = writer.op_type == "LayerNormalization" and all(affine)
        if is_norm and len(readers_by_tensor[name]) == len(readers):
            arrays = [numpy_helper.to_array(tensor) / factors for tensor in filter(None, affine)]
            names = [f"{name}.weight", f"{name}.bias"][: len(arrays)]
            writer.input[1:] = names
        else:
            arrays = [1 / factors]
            names = [f"{name}.factors"]
            graph.node.insert(place + 1, helper.make_node("Mul", [name, *names], [f"{name}.even"]))
            for layer in readers:
                layer.node.input[0] = f"{name}.even"
        graph.initializer.extend(map(numpy_helper.from_array, arrays, names))
        extremes[readers[0].source] = extremes.pop(name) / factors


def _absorb(peaks: Sequence[Floats], readers: Sequence[Layer], strength: float) -> Floats:
    """Return what to divide each channel by, having multiplied the readers' weights by it."""
    gains = _fractions([_input_gains(layer) for layer in readers])
    factors = _fractions(peaks) ** strength / gains ** (1 - strength)
    for layer in readers:
        grouped = _grouped(layer) * factors.reshape(layer.groups, 1, -1, 1)
        layer.weight = grouped.reshape(layer.weight.shape)
    return factors


def _linked(
    graph: onnx.GraphProto, layers: Sequence[Layer]
) -> Iterator[tuple[set[str], list[Layer], list[Layer]]]:
    """Yield each set of tensors that must share factors, if only convolutions write and read it."""
    convolutions = [layer for layer in layers if layer.node.op_type == "Conv"]
    # Each commuting node merges the sets of its inputs and its output.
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
        # Any other node that wrote or read these tensors would notice the factors.
        has_known_writers = tensors <= known
        has_known_readers = all(node.output and node.output[0] in known for node in nodes)
        has_one_width = len({len(layer.weight) for layer in writers}) == 1
        if readers and has_known_writers and has_known_readers and has_one_width:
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
