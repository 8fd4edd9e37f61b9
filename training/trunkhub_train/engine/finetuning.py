"""What is particular to starting from a pretrained model: its defaults, and its frozen blocks."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from trunkhub.models.config import architecture_of
from trunkhub.models.resizing import fit_image_size, traits_of
from trunkhub.models.resolver import resolve_model
from trunkhub_train.recipes.schema import Recipe

CACHE_BYTES = 4 * 2**30
_IMAGES_AT_ONCE = 16  # through the frozen blocks of a CPU, whose cache larger passes overflow


class Defaults(NamedTuple):
    freeze: float
    backbone_lr_scale: float
    layer_decay: float


# Tuned on validation images by benchmarks/finetune_tuning.py. docs/fine-tuning.md has the reasons.
WITH_BATCH_NORM = Defaults(freeze=0.6, backbone_lr_scale=0.6, layer_decay=0.7)
WITH_LAYER_NORM = Defaults(freeze=0.67, backbone_lr_scale=0.05, layer_decay=1.0)
_FROM_SCRATCH = Defaults(freeze=0.0, backbone_lr_scale=1.0, layer_decay=1.0)


def settle_backbone(recipe: Recipe) -> Recipe:
    """Fill in the options that go by the kind of backbone, and round the size to whole patches."""
    defaults, size = _FROM_SCRATCH, recipe.image_size
    if recipe.init is not None:
        traits = traits_of(*architecture_of(resolve_model(recipe.init)))
        defaults = WITH_BATCH_NORM if traits.has_batch_norm else WITH_LAYER_NORM
        size = size and fit_image_size(size, traits)

    def missing(options: Any) -> dict[str, float]:
        return {k: v for k, v in defaults._asdict().items() if getattr(options, k, 0) is None}

    optimizer = recipe.optimizer.model_copy(update=missing(recipe.optimizer))
    return recipe.model_copy(update={**missing(recipe), "optimizer": optimizer, "image_size": size})


def auto_init_weight(start_map: float) -> float:
    """Return the weight of a start model that has this mAP, in percent, on the training images.

    A model that the classes puzzle learns what helps with similar ones too. One that tells them
    apart already has little to learn, and mostly forgets.
    """
    return round(min(max((start_map - 60) / 50, 0.0), 0.7), 2)


def trainable_blocks(model: Any) -> list[list[nn.Parameter]]:
    """Return the blocks from the input on, as timm groups them for layer-wise decay."""
    if not hasattr(model, "group_matcher"):
        return []
    groups = group_parameters(model, model.group_matcher(), return_values=True)
    return [group for _, group in sorted(groups.items()) if any(p.requires_grad for p in group)]


class FrozenCache:
    """The frozen blocks' output for each view of each image, kept in the host's memory."""

    def __init__(self, compute: Callable[[Tensor], Tensor]) -> None:
        self._compute = compute
        self._outputs: dict[tuple[int, ...], Tensor] = {}
        self.seconds = 0.0
        """The time spent on outputs that were not kept yet."""

    @torch.no_grad()
    def __call__(self, pixels: Tensor, keys: list[tuple[int, int]]) -> Tensor:
        """Map uint8 (V, N, H, W, 3) to (V, N, ...). A key is an image and its augmentation."""
        start = time.perf_counter()
        wanted = [(view, *key) for view in range(len(pixels)) for key in keys]
        missing = [row for row, key in enumerate(wanted) if key not in self._outputs]
        size = _IMAGES_AT_ONCE if pixels.is_cpu else len(keys)
        for rows in (missing[first : first + size] for first in range(0, len(missing), size)):
            outputs = self._compute(pixels.flatten(0, 1)[rows]).cpu()
            self._outputs.update(zip((wanted[row] for row in rows), outputs, strict=True))
        self.seconds += time.perf_counter() - start
        outputs = torch.stack([self._outputs[key] for key in wanted])
        return outputs.unflatten(0, pixels.shape[:2]).to(pixels.device)
