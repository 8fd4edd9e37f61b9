"""Building the ONNX graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from trunkhub.core.errors import InputError
from trunkhub_export.running.streamlining import streamlined
from trunkhub_export.writing.graphs import PIXEL_AXES, Graph, example_pixels, image_axes
from trunkhub_export.writing.int8.layers import POOLING_PREFIX
from trunkhub_export.writing.pixels import Pixels

OPSET = 20
IMAGES = "images"
PIXELS = "pixels"
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"  # where the exporter names the modules around a node
_LARGEST_FILE = 2**31 - 1  # of protobuf


def trace(graph: Graph) -> onnx.ModelProto:
    """Return the float32 graph from normalised images to the outputs."""
    if sum(tensor.nbytes for tensor in graph.module.state_dict().values()) > _LARGEST_FILE:
        raise InputError(
            f"{graph.info.model} is too large for one ONNX file, which holds 2 GB; "
            "export it to a .pt2 or .pt file"
        )
    axes = image_axes(graph.info.options)
    module = graph.module if graph.info.options.returns == "maps" else streamlined(graph.module)
    return _convert(module, graph.example, axes, IMAGES, list(graph.info.outputs))


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Halve a graph whose BatchNorm is folded already. Its input and outputs stay float32."""
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    in_float = [*DEFAULT_OP_BLOCK_LIST, "ReduceL2", "Resize"]  # sums of squares overflow
    pooling = [node.name for node in model.graph.node if node.name.startswith(POOLING_PREFIX)]
    converted = convert_float_to_float16(
        model, keep_io_types=True, op_block_list=in_float, node_block_list=pooling
    )
    halved = OnnxModel(converted)
    halved.topological_sort()  # the new casts are appended out of order
    return halved.model


def with_preprocessing(model: onnx.ModelProto, pixels: Pixels) -> onnx.ModelProto:
    """Put resizing, cropping and normalisation, always in float32, before a graph."""
    front = _convert(pixels.eval(), example_pixels(), PIXEL_AXES, PIXELS, [IMAGES])
    front = onnx.compose.add_prefix(front, "preprocess/", rename_inputs=False)
    front.ir_version = model.ir_version
    return onnx.compose.merge_models(front, model, [(front.graph.output[0].name, IMAGES)])


def save(model: onnx.ModelProto, path: Path, metadata: Mapping[str, str]) -> None:
    # The exporter writes its newest IR version, which older runtimes refuse for no other reason.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.save(model, path, format="protobuf")


def _convert(
    module: nn.Module, example: Tensor, axes: dict[int, str], name: str, outputs: Sequence[str]
) -> onnx.ModelProto:
    program: Any = torch.onnx.export(
        module,
        (example,),
        dynamo=True,
        external_data=False,
        opset_version=OPSET,
        input_names=[name],
        output_names=outputs,
        dynamic_shapes=(axes,),
        verbose=False,
    )
    model: onnx.ModelProto = program.model_proto
    _mark_attention_pooling(model.graph)
    for body in (model.graph, *model.functions):
        _strip(body)
    return model


def _mark_attention_pooling(graph: onnx.GraphProto) -> None:
    """Give a prefix to the names of timm's attention pooling and of all that follows it.

    fp16 and int8 leave those nodes in float32. `fit` puts its adapter there, which magnifies small
    differences, and may saturate the attention with keys that are too large for half precision.
    """
    marked_tensors: set[str] = set()
    for node in graph.node:
        scopes = [entry.value for entry in node.metadata_props if entry.key == _SCOPES_KEY]
        is_in_pooling = any("attn_pool" in scope for scope in scopes)
        if is_in_pooling or marked_tensors.intersection(node.input):
            node.name = POOLING_PREFIX + node.name
            marked_tensors.update(node.output)


def _strip(body: Any) -> None:
    """Remove the stack traces and module names that the exporter leaves on everything."""
    parts = [body, *body.node, *body.value_info]
    if isinstance(body, onnx.GraphProto):
        parts += [*body.input, *body.output, *body.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip(attribute.g)
