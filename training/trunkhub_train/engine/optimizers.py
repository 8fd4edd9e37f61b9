"""Optimisers, their learning rates, and the gradient scaler that steps them.

All are torch's fused ones, because those can skip a step on a flag that stays on the device.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from trunkhub.core.hardware import is_mps
from trunkhub_train.engine.finetuning import trainable_blocks
from trunkhub_train.recipes.schema import Optimizer, Schedule

Named = tuple[str, nn.Parameter]
_TRUST = 0.001
_GROWTH_INTERVAL = 2000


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
    """`heads` are a method's parameters. Each group keeps its `peak` rate for `set_lr`."""
    scale = batch_size / options.lr_batch if options.lr_batch else 1.0
    exempt: set[str] = getattr(backbone, "no_weight_decay", set)()
    blocks = reversed(trainable_blocks(backbone)) if options.layer_decay != 1 else ()
    depths = {p: depth for depth, block in enumerate(blocks) for p in block}
    top = options.backbone_lr_scale or 0.0
    layer_decay = options.layer_decay or 1.0
    members: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter, multiplier in [
        *((n, p, top * layer_decay ** depths.get(p, 0)) for n, p in backbone.named_parameters()),
        *(("", p, options.classifier_lr_scale if n.startswith("head.") else 1.0) for n, p in heads),
    ]:
        if parameter.requires_grad:
            is_weight = parameter.ndim > 1 and name not in exempt
            members.setdefault((multiplier, is_weight), []).append(parameter)
    groups: list[dict[str, Any]] = []
    for (multiplier, is_weight), parameters in members.items():
        lr = options.lr if is_weight else options.bias_lr or options.lr
        decay = options.weight_decay if is_weight or options.decay_biases else 0.0
        lars = {"decay": decay, "adapt": is_weight}
        decay_options = lars if options.name == "lars" else {"weight_decay": decay}
        groups.append({"params": parameters, "peak": lr * multiplier * scale, **decay_options})
    if options.name in ("adamw", "adam"):
        adam = torch.optim.AdamW if options.name == "adamw" else torch.optim.Adam
        return adam(groups, betas=(options.momentum, 0.999), fused=True)
    sgd = Lars if options.name == "lars" else torch.optim.SGD
    optimizer = sgd(groups, momentum=options.momentum, nesterov=options.nesterov, fused=True)
    if options.momentum:  # torch would leave these uninitialised if the first step is skipped
        for parameter in (parameter for group in groups for parameter in group["params"]):
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def lr_factor(schedule: Schedule, step: int, steps_per_epoch: int, epochs: int) -> float:
    """Return a step's learning rate as a fraction of the peak. Steps count from 0."""
    steps = steps_per_epoch * epochs
    warmup = min(round(schedule.warmup_epochs * steps_per_epoch), steps // 2)
    if step < warmup:
        return (step + 1) / warmup
    if schedule.name == "cosine":
        height = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return schedule.min_lr_ratio + (1 - schedule.min_lr_ratio) * height
    if schedule.name == "step":
        return schedule.factor ** sum(step >= m * steps_per_epoch for m in schedule.milestones)
    return 1.0


def set_lr(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        if "peak" in group:
            group["lr"] = group["peak"] * factor


class GradScaler(nn.Module):
    """Skips non-finite updates, clips, and scales float16 losses. A CUDA host never waits."""

    scale: Tensor
    """What the loss is multiplied by, so that float16 gradients do not underflow."""
    clean: Tensor
    streak: Tensor
    longest_streak: Tensor
    skipped: Tensor

    def __init__(self, clip: float | None, *, scales: bool) -> None:
        super().__init__()
        self._clip = clip
        self.scales = scales
        self.register_buffer("scale", torch.tensor(2.0**12 if scales else 1.0))
        for name in ("clean", "streak", "longest_streak", "skipped"):
            self.register_buffer(name, torch.tensor(0))

    def update(self, optimizer: torch.optim.Optimizer, metrics: Tensor) -> Tensor:
        """Step unless a metric or a gradient is not finite, and return whether one was not.

        Both are already averaged across ranks, so all ranks decide alike.
        """
        parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"]
        ]
        grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if self.scales:
            torch._foreach_div_(grads, self.scale)
        norm = nn.utils.get_total_norm(grads)
        if self._clip is not None:
            nn.utils.clip_grads_with_norm_(parameters, self._clip, norm)
        bad = ~(norm + metrics.sum()).isfinite()
        optimizer.found_inf = bad.float()  # type: ignore[attr-defined]  # as GradScaler sets it
        if not (is_mps(bad.device) and bad):  # its fused kernels ignore the flag
            optimizer.step()
        return bad

    def resume(self) -> None:
        """Fit a loaded state to this attempt, which may run in another precision."""
        self.longest_streak.zero_()
        if not self.scales:
            self.scale.fill_(1)

    def end_step(self, bad: Tensor) -> None:
        self.skipped += bad
        self.streak.add_(1).mul_(bad)
        self.clean.add_(1).mul_(~bad)
        torch.maximum(self.longest_streak, self.streak, out=self.longest_streak)
        if self.scales:
            growth = torch.where(self.clean % _GROWTH_INTERVAL == 0, 2.0, 1.0)
            self.scale *= torch.where(bad, 0.5, growth)
