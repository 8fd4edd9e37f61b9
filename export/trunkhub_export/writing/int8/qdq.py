"""Writing quantised layers as standard QuantizeLinear and DequantizeLinear pairs.

A runtime fuses each pair with the node between into an integer kernel. ONNX Runtime's own
quantiser writes the same form, but cannot take weights that are rounded already.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from trunkhub_export.writing.int8.activations import Grid
from trunkhub_export.writing.int8.layers import Layer, drop_unread, integer_tensors
from trunkhub_export.writing.int8.rounding import Rounded


def write_qdq(
    model: onnx.ModelProto, rounded: Mapping[Layer, Rounded], grids: Mapping[str, Grid]
) -> onnx.ModelProto:
    """Return a copy of `model` in which the layers in `rounded` compute in int8."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    nodes = list(result.graph.node)
    writer = _Writer(result.graph, grids)
    del result.graph.node[:]
    weights = {layer.target: rounded[layer] for layer in rounded}
    integers = set(integer_tensors(model.graph, rounded))
    for node in nodes:
        target = node.output[0]
        if target in weights:
            writer.quantise_layer(node, weights[target], node.input[0] in integers)
        if target not in integers:
            result.graph.node.append(node)
            continue
        node.output[0] = f"{target}.float"
        result.graph.node.append(node)
        writer.pair(node.output[0], target, grids[target])
    drop_unread(result.graph)
    return result


class _Writer:
    def __init__(self, graph: onnx.GraphProto, grids: Mapping[str, Grid]) -> None:
        self._graph = graph
        self._grids = grids
        self._written: set[str] = set()

    def pair(self, source: str, target: str, grid: Grid) -> None:
        """Make `target` the values of `source` on a grid, unless that is done already."""
        if target in self._written:
            return
        self._written.add(target)
        scale = self._constant(f"{target}.scale", np.array(grid.scale, np.float32))
        zero = self._constant(f"{target}.zero", np.array(grid.zero, np.uint8))
        self._node("QuantizeLinear", [source, scale, zero], f"{target}.uint8")
        self._node("DequantizeLinear", [f"{target}.uint8", scale, zero], target)

    def quantise_layer(self, node: onnx.NodeProto, rounded: Rounded, reads_integers: bool) -> None:
        source = node.input[0]
        name = node.output[0]
        grid = self._grids[node.input[0]]
        if not reads_integers:  # other readers of this tensor keep its float values
            node.input[0] = f"{source}.rounded"
            self.pair(source, node.input[0], grid)
        if rounded.bias is None:
            matrix = rounded.weight[..., 0, 0].T  # (inputs, outputs), as MatMul takes it
            node.input[1] = self._stored(f"{name}.w", matrix, rounded.scales, 1)
        else:
            node.input[1:] = [
                self._stored(f"{name}.w", rounded.weight, rounded.scales, 0),
                self._stored(f"{name}.b", rounded.bias, rounded.scales * grid.scale, 0),
            ]

    def _stored(self, name: str, integers: NDArray[Any], scales: NDArray[Any], axis: int) -> str:
        inputs = [
            self._constant(f"{name}.integers", integers),
            self._constant(f"{name}.scale", scales.astype(np.float32)),
            self._constant(f"{name}.zero", np.zeros(len(scales), integers.dtype)),
        ]
        self._node("DequantizeLinear", inputs, name, axis=axis)
        return name

    def _constant(self, name: str, value: NDArray[Any]) -> str:
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def _node(self, kind: str, inputs: list[str], output: str, **attributes: Any) -> None:
        self._graph.node.append(helper.make_node(kind, inputs, [output], output, **attributes))
