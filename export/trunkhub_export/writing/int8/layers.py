"""The weighted layers of an ONNX graph, and which tensors become integers with them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from trunkhub_export.arrays import Floats

POOLING_PREFIX = "pooling/"
"""Begins the name of each node from an attention pooling on. Those stay in float32."""

_FUSED_ACTIVATIONS = ("Relu", "Clip")
_LEAST_PATCH = 4


@dataclass(eq=False)
class Layer:
    """A 2-D convolution, or a product with a constant matrix."""

    node: onnx.NodeProto
    weight: Floats
    """(outputs, inputs of a group, height, width); a matrix has the last two as 1."""
    bias: Floats | None
    """None for a matrix, whose bias is a node of its own."""

    @property
    def source(self) -> str:
        return self.node.input[0]

    @property
    def target(self) -> str:
        return self.node.output[0]

    @property
    def groups(self) -> int:
        return self.attribute("group", 1)

    def attribute(self, name: str, default: Any) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                return onnx.helper.get_attribute_value(attribute)
        return default


def find_layers(graph: onnx.GraphProto) -> list[Layer]:
    """Return the layers in the order that they run. The classifier, a `Gemm`, is not among them."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    layers = []
    for node in graph.node:
        if node.op_type not in ("Conv", "MatMul") or node.input[0] in constants:
            continue
        if not all(name in constants for name in node.input[1:]):
            continue
        weight, *biases = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        if node.op_type == "Conv" and weight.ndim == 4:
            bias = biases[0] if biases else np.zeros(len(weight), np.float32)
            layers.append(Layer(node, weight, bias))
        elif node.op_type == "MatMul" and weight.ndim == 2:
            layers.append(Layer(node, weight.T[:, :, None, None], None))
    return layers


def token_tensors(graph: onnx.GraphProto) -> set[str]:
    """Return the tensors that only matrices multiply, whose channels are their last axis."""
    layers = find_layers(graph)
    maps = {layer.source for layer in layers if layer.node.op_type == "Conv"}
    maps.update(integer_tensors(graph, layers))
    return {layer.source for layer in layers} - maps


def worth_quantising(graph: onnx.GraphProto) -> list[Layer]:
    """Return the layers, less those that cost little time and would lose much.

    Those are a transformer's patch embedding and attention pooling, and products with a single
    token for each image.
    """
    shapes = {info.name: info.type.tensor_type.shape.dim for info in graph.value_info}

    def is_cheap(layer: Layer) -> bool:
        if layer.node.name.startswith(POOLING_PREFIX):
            return True
        if layer.node.op_type == "MatMul":
            shape = shapes.get(layer.source)
            return shape is not None and all(axis.dim_value == 1 for axis in shape[1:-1])
        is_first = layer.source == graph.input[0].name
        return is_first and min(layer.attribute("strides", [1])) >= _LEAST_PATCH

    return [layer for layer in find_layers(graph) if not is_cheap(layer)]


def readers_of(graph: onnx.GraphProto) -> defaultdict[str, list[onnx.NodeProto]]:
    """Map each tensor to the nodes that read it. An empty node stands for the graph's caller."""
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    for output in graph.output:
        readers[output.name].append(onnx.NodeProto())
    return readers


def integer_tensors(graph: onnx.GraphProto, layers: Collection[Layer]) -> list[str]:
    """Return the tensors that are computed as integers if `layers` are.

    Integers last from a convolution through activations, pooling and residual sums, so a ResNet
    never converts back. A matrix product gives floats, as the norm or GELU after it needs.
    """
    readers = readers_of(graph)
    integers = {layer.target for layer in layers if layer.node.op_type == "Conv"}
    stored = []
    for node in graph.node:
        carried = node.input if node.op_type == "Add" else node.input[:1]
        if node.op_type in ("Add", "MaxPool", *_FUSED_ACTIVATIONS) and set(carried) <= integers:
            integers.add(node.output[0])
        followers = [reader.op_type for reader in readers[node.output[0]]]
        is_fused = len(followers) == 1 and followers[0] in _FUSED_ACTIVATIONS
        if node.output[0] in integers and not (is_fused and node.op_type in ("Conv", "Add")):
            stored.append(node.output[0])
    return stored


def store_weights(graph: onnx.GraphProto, layers: Collection[Layer]) -> None:
    """Write the layers' weights into their graph, under names that no other node shares."""
    for layer in layers:
        del layer.node.input[1:]
    drop_unread(graph)
    for layer in layers:
        arrays = [layer.weight[..., 0, 0].T] if layer.bias is None else [layer.weight, layer.bias]
        names = [f"{layer.target}.weight", f"{layer.target}.bias"][: len(arrays)]
        layer.node.input.extend(names)
        graph.initializer.extend(map(numpy_helper.from_array, arrays, names))


def drop_unread(graph: onnx.GraphProto) -> None:
    """Remove constants that no node reads, and the shapes noted for them."""
    read = readers_of(graph)
    for field in (graph.initializer, graph.value_info):
        for position in reversed(range(len(field))):
            if field[position].name not in read:
                del field[position]
