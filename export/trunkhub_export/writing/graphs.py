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

from trunkhub.core.errors import InputError, as_option, first_line
from trunkhub.core.sizes import CropMode, SizeLike
from trunkhub.models.features import embedder, has_projection
from trunkhub.models.resizing import load_at_size
from trunkhub.models.resolver import ModelRef
from trunkhub_export.arrays import l2_normalize
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo, GraphOptions
from trunkhub_export.running.timm_models import load_head, load_with_info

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
    other_sizes: Sequence[tuple[int, int]] = ()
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
        if self.channels_last:
            return tuple(stage.permute(0, 3, 1, 2) for stage in maps)
        return tuple(maps)


def build_graph(
    ref: ModelRef,
    options: GraphOptions,
    with_head: bool,
    image_size: SizeLike | None = None,
    crop_mode: CropMode | None = None,
) -> Graph:
    """Load a model and cut it to the outputs that `options` ask for."""
    model, info = load_with_info(ref, image_size, crop_mode)
    is_cosine = info.scoring == "cosine"  # such a head also reads normalised embeddings
    reads_output = options.returns == "embeddings" or (is_cosine and options.returns == "unit")
    stores_head = with_head and reads_output
    needs_head = stores_head or options.scores or is_cosine
    head = load_head(ref, model, info) if needs_head else None

    load_options: dict[str, Any] = {"size": info.resized}
    if options.dynamic_size and hasattr(model, "dynamic_img_size"):
        load_options["dynamic_img_size"] = True  # resample the position embedding in the graph
        model = load_at_size(ref, **load_options)
    if options.returns == "maps":
        with quietly():  # timm warns of the head's weights, which a feature network lacks
            module, names = _maps(ref, options.stages, load_options)
    elif options.returns == "logits":
        module = _logits(model, info, head)
        names = ["logits"]
    else:
        module, names = _embeddings(model, info, head, options)
    module.eval().requires_grad_(False)

    traced_size, *other_sizes = _sizes(info, options, model)
    example = torch.zeros(TRACED_BATCH, 3, *traced_size)
    outputs = dict(zip(names, _widths(module, example, ref, options), strict=True))
    info = info.model_copy(update={"options": options, "outputs": outputs})
    return Graph(module, info, head if stores_head else None, example, other_sizes)


def _embeddings(
    model: nn.Module, info: ExportInfo, head: Head | None, options: GraphOptions
) -> tuple[nn.Module, list[str]]:
    module = embedder(model, info.provenance)
    normalized = options.returns == "unit"
    if not options.scores:
        if normalized:
            module = nn.Sequential(module, Normalize())
        return module, ["embeddings"]
    if head is None:
        raise InputError(
            f"{info.model} has no classifier, so no scores; drop {as_option('scores')}"
        )
    module = nn.Sequential(module, WithScores(head, normalized=normalized))
    return module, ["embeddings", "scores", "probabilities"]


def _logits(model: Any, info: ExportInfo, head: Head | None) -> nn.Module:
    """`head` is given only if the classifier lies beside the network, and not in it."""
    if head is not None:
        return nn.Sequential(embedder(model, info.provenance), Logits(head))
    if not model.num_classes or has_projection(model):
        raise InputError(f"{info.model} has no classifier, so no logits; export its embeddings")
    return model


def _maps(
    ref: ModelRef, stages: Sequence[int] | None, load_options: dict[str, Any]
) -> tuple[nn.Module, list[str]]:
    network: Any = load_at_size(ref, features_only=True, **load_options)
    if stages is not None:
        count = len(network.feature_info)
        if not stages or not all(-count <= stage < count for stage in stages):
            raise InputError(f"{ref.name} has the stages 0 to {count - 1}, not {list(stages)}")
        chosen = tuple(sorted({stage % count for stage in stages}))
        network = load_at_size(ref, features_only=True, out_indices=chosen, **load_options)
    count = len(network.feature_info)
    indices = network.feature_info.out_indices
    if isinstance(indices, int):  # timm's way to say "the last so many"
        indices = range(-indices, 0)
    return Maps(network), [f"stage{index % count}" for index in indices]


def _sizes(info: ExportInfo, options: GraphOptions, model: Any) -> list[tuple[int, int]]:
    """Return the size to trace at, then those to check at besides the model's own."""
    _, height, width = info.preprocessing.input_size
    if not options.dynamic_size:
        return [(height, width)]
    # Tracing at a square size, or one that pools down to a single pixel, would fix that shape.
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    step = max(patch) if isinstance(patch, tuple) else 32
    odd = 0 if patch else 5  # without patches, a side need be no multiple of the stride
    traced = (height + 2 * step, width + 3 * step)
    return [traced, (height + step + odd, width), (height, width + 4 * step + odd)]


def _widths(module: nn.Module, example: Tensor, ref: ModelRef, options: GraphOptions) -> list[int]:
    try:
        outputs = module(example)
    except (RuntimeError, AssertionError) as error:
        if not options.dynamic_size:
            raise
        raise InputError(
            f"{ref.name} works at one image size only ({first_line(error)}); "
            f"drop {as_option('dynamic_size')}"
        ) from error
    if isinstance(outputs, tuple):
        return [output.shape[1] for output in outputs]
    return [outputs.shape[1]]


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
