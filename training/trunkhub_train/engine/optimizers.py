"""Optimisers and their learning rates.

All are torch's fused ones, because those can skip a step on a flag that stays on the device.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from trunkhub_train.recipes.schema import Optimizer, Schedule

Named = tuple[str, nn.Parameter]
_TRUST = 0.001


class Lars(torch.optim.SGD):
    """LARS as Barlow Twins has it: decay first, then scale the gradient to the weight's norm.

    Groups give their decay as `decay`, and only those with `adapt` are scaled.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            grads = [weight.grad for weight in weights]
            torch._foreach_add_(grads, weights, alpha=group["decay"])
            if group["adapt"]:
                size, pull = (torch.stack(torch._foreach_norm(each)) for each in (weights, grads))
                trust = torch.where((size > 0) & (pull > 0), _TRUST * size / pull, 1.0)
                torch._foreach_mul_(grads, trust.unbind())
        super().step()


def make_optimizer(
    options: Optimizer, batch_size: int, backbone: nn.Module, heads: Iterable[Named]
) -> torch.optim.Optimizer:
    """`heads` are a method's parameters. Each group keeps its `peak` rate for `set_rates`."""
    scale = batch_size / options.lr_batch if options.lr_batch else 1.0
    exempt: set[str] = getattr(backbone, "no_weight_decay", set)()
    members: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter, share in [
        *((n, p, options.backbone_lr_scale) for n, p in backbone.named_parameters()),
        *(("", p, options.classifier_lr_scale if n.startswith("head.") else 1.0) for n, p in heads),
    ]:
        if parameter.requires_grad:
            is_weight = parameter.ndim > 1 and name not in exempt
            members.setdefault((share, is_weight), []).append(parameter)
    groups: list[dict[str, Any]] = []
    for (share, is_weight), parameters in members.items():
        rate = options.lr if is_weight else options.bias_lr or options.lr
        decay = options.weight_decay if is_weight or options.decay_biases else 0.0
        lars = {"decay": decay, "adapt": is_weight}
        own = lars if options.name == "lars" else {"weight_decay": decay}
        groups.append({"params": parameters, "peak": rate * share * scale, **own})
    if options.name in ("adamw", "adam"):
        adam = torch.optim.AdamW if options.name == "adamw" else torch.optim.Adam
        return adam(groups, betas=(options.momentum, 0.999), fused=True)
    sgd = Lars if options.name == "lars" else torch.optim.SGD
    optimizer = sgd(groups, momentum=options.momentum, nesterov=options.nesterov, fused=True)
    if options.momentum:  # torch would leave these uninitialised if the first step is skipped
        for parameter in (parameter for group in groups for parameter in group["params"]):
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def rate_factor(schedule: Schedule, step: int, steps_per_epoch: int, epochs: int) -> float:
    """Return a step's learning rate as a share of the peak. Steps count from 0."""
    steps = steps_per_epoch * epochs
    warmup = min(round(schedule.warmup_epochs * steps_per_epoch), steps // 2)
    if step < warmup:
        return (step + 1) / warmup
    if schedule.name == "cosine":
        height = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return schedule.floor + (1 - schedule.floor) * height
    if schedule.name == "step":
        return schedule.factor ** sum(step >= m * steps_per_epoch for m in schedule.milestones)
    return 1.0


def set_rates(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        if "peak" in group:
            group["lr"] = group["peak"] * factor
