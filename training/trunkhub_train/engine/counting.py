"""Counts the operations and the memory of a training step, without computing it.

The networks run on fake tensors, which have shapes and no values, so size costs no time.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from trunkhub.core.hardware import autocast_dtype
from trunkhub.models.features import EncoderOutput
from trunkhub_train.engine.backbone import Encoder, NormalizedEncoder, build_backbone
from trunkhub_train.engine.norms import freeze_norms
from trunkhub_train.engine.step import Objective
from trunkhub_train.methods.base import Context
from trunkhub_train.methods.registry import method_class
from trunkhub_train.recipes.schema import Recipe

# torch counts its GPU kernels of fused attention, and not those of the CPU that stand in for them.
_ATTENTION = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda query, key, value, *_, **__: sdpa_flop_count(query, key, value)
    ),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda grad, query, key, value, *_, **__: sdpa_backward_flop_count(grad, query, key, value)
    ),
}


class Cost(NamedTuple):
    """Of one pass. A multiplication and an addition are two operations."""

    forward_flops: int
    backward_flops: int
    saved_bytes: int
    """What the forward pass keeps for the backward one, besides the weights."""


class StepCounter:
    """A recipe's backbone and heads, built as for training on a GPU."""

    def __init__(self, recipe: Recipe, num_classes: int) -> None:
        kind = method_class(recipe.method.name)
        backbone = build_backbone(recipe, tuple(map(str, range(num_classes))), kind.stages)
        precision = "bf16" if recipe.precision == "auto" else recipe.precision
        autocast = autocast_dtype(precision, torch.device("cpu"))
        self.encoder = Encoder(backbone, kind.stages, autocast, compiled=False).train()
        if recipe.freeze_norms:
            freeze_norms(self.encoder)
        context = Context(
            num_features=backbone.num_features,
            num_classes=num_classes,
            domains=(0, 1),
            image_size=backbone.image_size,
            stage_channels=backbone.stage_channels,
            autocast=autocast,
            backbone=NormalizedEncoder(self.encoder),
        )
        self.method = kind(recipe.method, context)
        self.objective = Objective(self.method, recipe.cdl, recipe.epochs or 1)
        self.parameters = [*self.encoder.parameters(), *self.objective.parameters()]
        self.image_shape = (*backbone.preprocessing.input_size[1:], 3)

    def backbone(self, images: int) -> Cost:
        """Count all views of so many images."""
        with FakeTensorMode(allow_non_fake_inputs=True):
            pixels = self._pixels(images)
            return _count(lambda: self.encoder(pixels).tensors(), self.encoder, [])

    def heads(self, images: int) -> Cost:
        """Count the heads and the loss on the features of so many images."""
        with FakeTensorMode(allow_non_fake_inputs=True):
            with torch.no_grad():
                output: EncoderOutput = self.encoder(self._pixels(2))
            # Not leaves, which torch's counter cannot follow into a module.
            features = output.map(
                lambda each: each.new_zeros(images, *each.shape[1:], requires_grad=True).clone()
            )
            targets = torch.zeros(images, 3, dtype=torch.int64)

            def terms() -> list[Tensor]:
                terms, _ = self.objective(self.objective.main, features, targets, 0.0, 0)
                return list(terms.values())

            return _count(terms, self.objective, features.tensors())

    def _pixels(self, images: int) -> Tensor:
        return torch.zeros(self.method.views, images, *self.image_shape, dtype=torch.uint8)


def _count(
    forward: Callable[[], Sequence[Tensor]], module: nn.Module, inputs: Sequence[Tensor]
) -> Cost:
    weights = {StorageWeakRef(weight.untyped_storage()) for weight in module.parameters()}
    saved: dict[StorageWeakRef, int] = {}  # by storage, since several layers may keep one tensor

    def keep(tensor: Tensor) -> Any:
        storage = tensor.untyped_storage()
        key = StorageWeakRef(storage)
        if key not in weights:
            saved[key] = storage.nbytes()
        return tensor

    with FlopCounterMode(display=False, custom_mapping=_ATTENTION) as counter:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            outputs = forward()
        forward_flops = counter.get_total_flops()
        leaves = [tensor for tensor in (*module.parameters(), *inputs) if tensor.requires_grad]
        total = torch.stack([output.sum() for output in outputs]).sum()
        torch.autograd.grad(total, leaves, allow_unused=True)
    return Cost(forward_flops, counter.get_total_flops() - forward_flops, sum(saved.values()))
