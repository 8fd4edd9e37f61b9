"""What a method is: heads, what it needs of a batch, and named loss terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from trunkhub.core.options import Options
from trunkhub.formats.scoring import Scoring

LossDict = dict[str, Tensor]
"""Weighted scalar losses by name. The loop logs each and minimises their sum."""


class MethodOptions(Options):
    """The `method` section of a recipe. A method's own options are fields of a subclass."""

    name: str
    """A bundled method, or `FILE.py:Class` or `module:Class` for your own."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a method is built for."""

    num_features: int
    """The width D of an embedding."""
    num_classes: int
    """The number K of classes."""
    domains: tuple[int, ...]
    """The indices of the domains that have training images."""
    image_size: int
    """The side of a training image; the longer one, if they differ."""
    stage_channels: tuple[int, ...]
    """The channels of each map in `Batch.stages`."""
    autocast: torch.dtype | None
    """The reduced precision that large heads may compute in."""
    backbone: nn.Module
    """Maps images in [0, 1], (N, 3, H, W), to features. Only for methods that set `sees_images`."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """B images as the backbone sees them, in float32. Ranks and micro-batches never show."""

    views: tuple[Tensor, ...]
    """Pooled features (B, D) of each view."""
    logits: Tensor
    """The head's output (B, K) for the first view."""
    stages: tuple[Tensor, ...]
    """The first view's maps (B, C, H, W) from the last `Method.stages` stages."""
    labels: Tensor
    """Class indices (B,). For mixed images the loop calls the method for each label in turn."""
    domains: Tensor
    """Domain indices (B,), or -1."""
    epoch: int
    """Counted from 0."""
    epochs: int
    """The length of the run."""

    @property
    def features(self) -> Tensor:
        """Pooled features (B, D) of the first view."""
        return self.views[0]


@dataclass(frozen=True)
class Phase:
    """One more update in each step, with a fresh forward pass and an optimiser of its own."""

    name: str
    """Names its optimiser in checkpoints."""
    loss: Callable[[Any], LossDict]
    """Takes a `Batch`; or, in a phase that brings its `optimizer`, the images in [0, 1]."""
    optimizer: torch.optim.Optimizer | None = None
    """A fused optimiser over side networks. None trains backbone and heads as the recipe says."""
    regularised: bool = False
    """Whether CDL, if the recipe has it, applies here as it does to the main loss."""


class Method(nn.Module):
    """A training objective. Set the class attributes that differ, and write `forward`."""

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    """The class of the recipe's `method` section."""
    views: ClassVar[int] = 1
    """Augmented views of each image."""
    per_sample: ClassVar[bool] = False
    """Promises that each term is a mean over images, so the loop need not gather the batch."""
    trains_on_logits: ClassVar[bool] = True
    """If false, the loop trains `head` by itself, on detached features."""
    stages: ClassVar[int] = 0
    """How many of the backbone's last stage maps the method needs."""
    balances_domains: ClassVar[bool] = False
    """Whether batches take their images from each domain in turn."""
    sees_images: ClassVar[bool] = False
    """Whether it runs `Context.backbone` itself, which needs one process and whole batches."""
    scoring: ClassVar[Scoring] = "max_softmax"
    """How the released head tells known classes from unknown ones."""

    def __init__(self, options: Any, context: Context) -> None:
        """Build the heads.

        Args:
            options: An instance of `Options`.
            context: The sizes of the backbone and the data.
        """
        super().__init__()
        self.options = options
        self.context = context
        self.head: Any = nn.Linear(context.num_features, context.num_classes)
        """Maps features to logits. Its `weight` and `bias` become the released classifier."""

    def forward(self, batch: Batch) -> LossDict:
        """Compute the loss.

        Args:
            batch: Features, logits and labels.

        Returns:
            Weighted scalar terms by name. The loop minimises their sum.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def phases(self) -> list[Phase]:
        """Ask for more than one update in each step.

        Returns:
            The updates that follow the main one.
        """
        return []

    def observe(self, logits: Tensor, labels: Tensor) -> None:
        """See each training image's logits once, without gradient, to fill a `ClassMeans`.

        Args:
            logits: Shape (B, K).
            labels: Class indices (B,).
        """

    def measure(self) -> dict[str, float]:
        """Describe the heads at each validation.

        Returns:
            Values by name, which `metrics.jsonl` gets as `train/NAME`.
        """
        return {}
