"""The module that an export is traced from, and compared with."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.sizes import CropMode, SizeLike
from trunkhub.models.features import embedder, has_projection
from trunkhub.models.resizing import load_at_size
from trunkhub.models.resolver import ModelRef
from trunkhub_export.arrays import l2_normalize
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo, GraphOptions
from trunkhub_export.running.backends.eager import head_of, load_described

TRACED_BATCH = 2  # torch.export takes a batch of 1 for a constant
PIXEL_AXES = {0: "batch", 1: "height", 2: "width"}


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


class Normalize(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=1)


class Logits(nn.Module):
    """A `Head` as a module."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.prepare = Normalize() if head.scoring == "cosine" else nn.Identity()
        self.weight = nn.Parameter(torch.tensor(head.weight))
        self.bias = nn.Parameter(torch.tensor(head.bias))

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(self.prepare(features), self.weight, self.bias)


class WithScores(nn.Module):
    """Returns features, and what `Head.scores` and `Head.probabilities` make of them."""

    def __init__(self, head: Head, *, normalized: bool) -> None:
        super().__init__()
        self.rule = head.scoring
        self.logits = Logits(head)
        directions = l2_normalize(head.weight if head.means is None else head.means)
        self.cosines = Logits(replace(head, weight=directions, bias=0 * head.bias))
        self.finish = Normalize() if normalized else nn.Identity()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.logits(features)
        return self.finish(features), self._scores(features, logits), logits.softmax(dim=1)

    def _scores(self, features: Tensor, logits: Tensor) -> Tensor:
        if self.rule == "cosine":
            return self.cosines(features)
        if self.rule == "max_softmax":
            return logits.softmax(dim=1)
        if self.rule == "max_sigmoid":
            return logits.sigmoid()
        if self.rule == "reciprocal":
            return logits + features.square().mean(dim=1, keepdim=True)
        return logits


class Maps(nn.Module):
    """Returns the stages of a timm feature network as a tuple of (N, C, H, W)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.network(images)
        return tuple(m.permute(0, 3, 1, 2) if self.channels_last else m for m in maps)


def build_graph(
    ref: ModelRef,
    options: GraphOptions,
    with_head: bool,
    image_size: SizeLike | None = None,
    crop_mode: CropMode | None = None,
) -> Graph:
    """Load a model and cut it to the outputs that `options` ask for."""
    model: Any
    model, info = load_described(ref, image_size, crop_mode)
    wants_head = options.scores or (with_head and options.returns == "embeddings")
    is_cosine = info.scoring == "cosine"  # such a head also reads normalised embeddings
    head = head_of(ref, model, info) if wants_head or is_cosine else None
    arguments: dict[str, Any] = {"size": info.resized}
    if options.dynamic_size and hasattr(model, "dynamic_img_size"):
        arguments["dynamic_img_size"] = True  # resample the position embedding in the graph
        model = load_at_size(ref, **arguments)
    module: nn.Module = embedder(model, info.provenance)
    names = ["embeddings"]
    if options.scores:
        if head is None:
            raise InputError(f"{ref.name} has no classifier, so no scores; drop --scores")
        module = nn.Sequential(module, WithScores(head, normalized=options.returns == "unit"))
        names += ["scores", "probabilities"]
    elif options.returns == "unit":
        module = nn.Sequential(module, Normalize())
    elif options.returns == "logits" and head:
        module = nn.Sequential(module, Logits(head))
        names = ["logits"]
    elif options.returns == "logits":
        if not model.num_classes or has_projection(model):
            raise InputError(f"{ref.name} has no classifier, so no logits; export its embeddings")
        module = model
        names = ["logits"]
    elif options.returns == "maps":
        with quietly():  # timm warns of the head's weights, which a feature network lacks
            module, names = _maps(ref, options.stages, arguments)
    size, *other_sizes = _sizes(info, options, model)
    example = torch.zeros(TRACED_BATCH, 3, *size)
    widths = _widths(module.eval().requires_grad_(False), example, ref, options)
    outputs = dict(zip(names, widths, strict=True))
    info = info.model_copy(update={"options": options, "outputs": outputs})
    fits = options.returns == "embeddings" or (is_cosine and options.returns == "unit")
    return Graph(module, info, head if with_head and fits else None, example, other_sizes)


def _maps(
    ref: ModelRef, stages: Sequence[int] | None, arguments: dict[str, Any]
) -> tuple[nn.Module, list[str]]:
    network: Any = load_at_size(ref, features_only=True, **arguments)
    if stages is not None:
        count = len(network.feature_info)
        if not stages or not all(-count <= stage < count for stage in stages):
            raise InputError(f"{ref.name} has the stages 0 to {count - 1}, not {list(stages)}")
        chosen = tuple(sorted({stage % count for stage in stages}))
        network = load_at_size(ref, features_only=True, out_indices=chosen, **arguments)
    count = len(network.feature_info)
    indices = network.feature_info.out_indices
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


def image_axes(options: GraphOptions) -> dict[int, str]:
    return {0: "batch", 2: "height", 3: "width"} if options.dynamic_size else {0: "batch"}


def example_pixels() -> Tensor:
    """Return raw pixels to trace with, whose sides are unlikely to equal any other size."""
    return torch.zeros(TRACED_BATCH, 211, 307, 3, dtype=torch.uint8)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the exporters' advice and deprecation notes. The parity check is the judge."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
