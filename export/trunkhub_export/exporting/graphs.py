"""The module that an export is traced from, and compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trunkhub.errors import InputError, first_line
from trunkhub.models.factory import load_pretrained
from trunkhub.models.features import PooledFeatures
from trunkhub.models.resolver import ModelRef
from trunkhub_export.exporting.tracing import TRACED_BATCH, quietly
from trunkhub_export.extractors.eager import describe_model
from trunkhub_export.extractors.heads import linear_head
from trunkhub_export.metadata import ExportInfo, GraphOptions, Head


@dataclass(frozen=True)
class Graph:
    module: nn.Module
    """Maps normalised float32 images to the export's outputs."""
    info: ExportInfo
    head: Head | None
    example: Tensor
    """The batch to trace with."""
    other_sizes: Sequence[tuple[int, int]]
    """Heights and widths that prove a dynamic size."""


class Unit(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=1)


class Maps(nn.Module):
    """Returns the stages of a timm feature network as a tuple of (N, C, H, W)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.network(images)
        return tuple(m.permute(0, 3, 1, 2) if self.channels_last else m for m in maps)


def build_graph(ref: ModelRef, options: GraphOptions, with_head: bool) -> Graph:
    """Load a model and cut it to the outputs that `options` ask for."""
    model: Any = load_pretrained(ref)
    info = describe_model(ref, model)
    head = linear_head(model, info) if with_head and options.returns == "embeddings" else None
    arguments: dict[str, Any] = {}
    if options.dynamic_size and hasattr(model, "dynamic_img_size"):
        arguments["dynamic_img_size"] = True  # resample the position embedding in the graph
        model = load_pretrained(ref, **arguments)
    module: nn.Module = PooledFeatures(model)
    names = ["embeddings"]
    if options.returns == "unit":
        module = nn.Sequential(module, Unit())
    elif options.returns == "logits":
        if not model.num_classes:
            raise InputError(f"{ref.name} has no classifier, so no logits; export its embeddings")
        module, names = model, ["logits"]
    elif options.returns == "maps":
        with quietly():  # timm warns of the head's weights, which a feature network lacks
            module, names = _maps(ref, options.stages, arguments)
    size, *other_sizes = _sizes(info, options, model)
    example = torch.zeros(TRACED_BATCH, 3, *size)
    widths = _widths(module.eval().requires_grad_(False), example, ref, options)
    outputs = dict(zip(names, widths, strict=True))
    info = info.model_copy(update={"options": options, "outputs": outputs})
    return Graph(module, info, head, example, other_sizes)


def _maps(
    ref: ModelRef, stages: Sequence[int] | None, arguments: dict[str, Any]
) -> tuple[nn.Module, list[str]]:
    network: Any = load_pretrained(ref, features_only=True, **arguments)
    if stages is not None:
        count = len(network.feature_info)
        if not stages or not all(-count <= stage < count for stage in stages):
            raise InputError(f"{ref.name} has the stages 0 to {count - 1}, not {list(stages)}")
        chosen = tuple(sorted({stage % count for stage in stages}))
        network = load_pretrained(ref, features_only=True, out_indices=chosen, **arguments)
    count, indices = len(network.feature_info), network.feature_info.out_indices
    indices = range(-indices, 0) if isinstance(indices, int) else indices
    return Maps(network), [f"stage{index % count}" for index in indices]


def _sizes(info: ExportInfo, options: GraphOptions, model: Any) -> list[tuple[int, int]]:
    """Return the size to trace at, then those to check at besides the model's own."""
    _, height, width = info.preprocessing.input_size
    if not options.dynamic_size:
        return [(height, width)]
    # Tracing at a square size, or one that pools down to a single pixel, would fix that shape.
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    step = max(patch) if isinstance(patch, tuple) else 32
    odd = 0 if patch else 5
    traced = (height + 2 * step, width + 3 * step)
    return [traced, (height + step + odd, width), (height, width + 4 * step + odd)]


def _widths(module: nn.Module, example: Tensor, ref: ModelRef, options: GraphOptions) -> list[int]:
    try:
        outputs = module(example)
    except (RuntimeError, AssertionError) as error:
        if not options.dynamic_size:
            raise
        raise InputError(
            f"{ref.name} works at one image size only ({first_line(error)}); drop --dynamic-size"
        ) from error
    return [output.shape[1] for output in (outputs if isinstance(outputs, tuple) else [outputs])]
