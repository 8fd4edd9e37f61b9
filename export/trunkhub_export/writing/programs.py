"""Writing TorchScript and `torch.export` archives."""

import copy
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from timm.layers import AttentionPoolLatent
from torch import Tensor, nn

from trunkhub.core.hardware import without_tf32
from trunkhub_export.writing.graphs import PIXEL_AXES, Graph, example_pixels, image_axes
from trunkhub_export.writing.pixels import Pixels


class Half(nn.Module):
    """A copy of a module that computes in fp16 between a float32 input and outputs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module)
        _halve(self.module)

    def forward(self, images: Tensor) -> Any:
        outputs = self.module(images.half())
        if isinstance(outputs, tuple):
            return tuple(output.float() for output in outputs)
        return outputs.float()


class InFloat32(nn.Module):
    """A part of a `Half` that computes in float32."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, tokens: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return self.module(tokens.float(), *arguments, **options).half()


def _halve(module: nn.Module) -> None:
    """Convert all but an attention pooling, in which `fit`'s adapter magnifies small errors."""
    poolings: list[tuple[Any, nn.Module]] = []
    for parent in module.modules():
        pooling = getattr(parent, "attn_pool", None)
        if isinstance(pooling, AttentionPoolLatent):
            poolings.append((parent, copy.deepcopy(pooling)))
    module.half()
    for parent, pooling in poolings:
        parent.attn_pool = InFloat32(pooling)


def write_torchscript(
    graph: Graph, pixels: Pixels | None, path: Path, metadata: Mapping[str, str]
) -> None:
    # Tracing works for every architecture; only the preprocessing needs its arithmetic scripted.
    with without_tf32():  # each traced convolution keeps the setting for good
        program = torch.jit.trace(_body(graph), graph.example, check_trace=False)
    if pixels is not None:
        program = torch.jit.script(nn.Sequential(pixels, program).eval())
    saved = io.BytesIO()
    torch.jit.save(program, saved, _extra_files=dict(metadata))
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as archive:
        for member in source.infolist():
            if not member.filename.endswith(".debug_pkl"):  # source ranges, with their paths
                archive.writestr(zipfile.ZipInfo(member.filename), source.read(member))


def write_pt2(graph: Graph, pixels: Pixels | None, path: Path, metadata: Mapping[str, str]) -> None:
    module = _body(graph)
    example = graph.example
    axes = image_axes(graph.info.options)
    if pixels is not None:
        module = nn.Sequential(pixels, module)
        example = example_pixels()
        axes = PIXEL_AXES
    dynamic = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    program = torch.export.export(module.eval(), (example,), dynamic_shapes=(dynamic,))
    program.example_inputs = None
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                for key in ("stack_trace", "from_node", "source_fn_stack"):  # which hold paths
                    node.meta.pop(key, None)
    # Given a name, torch stores it in the archive. Given a file, a full disk aborts the process.
    saved = io.BytesIO()
    torch.export.save(program, saved, extra_files=dict(metadata))
    path.write_bytes(saved.getbuffer())


def _body(graph: Graph) -> nn.Module:
    return Half(graph.module).eval() if graph.info.options.precision == "fp16" else graph.module
