"""BatchNorm across ranks, and taking back what a forward pass did to its running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub.core.distributed import DistributedContext


def synchronise_norms(model: nn.Module, dist: DistributedContext) -> nn.Module:
    """Make every BatchNorm normalise over all ranks' images. State keys stay as they are."""
    if dist.world_size == 1:
        return model
    if dist.device.type != "cpu":
        return convert_sync_batchnorm(model)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, _BatchNorm):
                setattr(parent, name, _CpuSyncBatchNorm(child, dist))
    return model


def freeze_norms(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            module.training = False  # not eval(), which would reach the dropout that timm fuses in


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch to evaluation mode, then restore each layer's own, so that frozen norms stay so."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


class RunningStatistics:
    """The running means, variances and counts of some modules' BatchNorms."""

    def __init__(self, *modules: nn.Module) -> None:
        norms = [m for module in modules for m in module.modules() if isinstance(m, _BatchNorm)]
        by_type: dict[torch.dtype, list[Tensor]] = {}
        for buffer in (buffer for norm in norms for buffer in norm.buffers(recurse=False)):
            by_type.setdefault(buffer.dtype, []).append(buffer.view(-1))
        self._groups = list(by_type.values())

    def save(self) -> list[Tensor]:
        return [torch.cat(group) for group in self._groups]

    def restore(self, saved: list[Tensor], *, when: Tensor | None = None) -> None:
        """Go back to saved values; with `when`, only if that flag on the device is true."""
        for group, old in zip(self._groups, saved, strict=True):
            values = old if when is None else torch.where(when, old, torch.cat(group))
            torch._foreach_copy_(group, values.split([len(buffer) for buffer in group]))


class _CpuSyncBatchNorm(_BatchNorm):
    """torch's SyncBatchNorm needs a GPU. Ranks must hold equally many images."""

    def __init__(self, norm: _BatchNorm, dist: DistributedContext) -> None:
        super().__init__(
            norm.num_features, norm.eps, norm.momentum, norm.affine, norm.track_running_stats
        )
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(self, name, getattr(norm, name))
        self.drop: nn.Module = getattr(norm, "drop", nn.Identity())  # timm fuses these into norms
        self.act: nn.Module = getattr(norm, "act", nn.Identity())
        self.dist = dist
        self.train(norm.training)

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        output = self._across_ranks(input) if self.training else super().forward(input)
        return self.act(self.drop(output))

    def _across_ranks(self, input: Tensor) -> Tensor:
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        count = values.numel() // self.num_features * self.dist.world_size
        with torch.no_grad():
            local = torch.stack(torch.batch_norm_update_stats(values, None, None, 0.0))
            means, variances = self.dist.gather(local[None]).unbind(dim=1)
            mean = means.mean(dim=0)
            variance = (variances + (means - mean).square()).mean(dim=0)
            self._track(mean, variance * count / (count - 1))
        weight = torch.ones_like(mean) if self.weight is None else self.weight
        bias = torch.zeros_like(mean) if self.bias is None else self.bias
        output = _Normalise.apply(values, weight, bias, mean, variance, self.eps, count, self.dist)
        return output.to(input.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        assert self.num_batches_tracked is not None
        seen = self.num_batches_tracked.add_(1)
        momentum = 1 / int(seen) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(variance, momentum)


class _Normalise(torch.autograd.Function):
    """Normalises by global statistics, and differentiates through them."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        values, weight, bias, mean, variance, ctx.eps, ctx.count, ctx.dist = arguments
        ctx.save_for_backward(values, weight, mean, variance)
        return nn.functional.batch_norm(values, mean, variance, weight, bias, eps=ctx.eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, mean, variance = ctx.saved_tensors
        # These treat the statistics as constants; the two global sums below add their terms.
        grad_values, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad, values, weight, mean, variance, None, None, False, ctx.eps, [True, True, True]
        )
        along, total = ctx.dist.sum_(torch.stack([grad_weight, grad_bias])) / ctx.count
        inverse = (variance + ctx.eps).rsqrt()
        slope = -weight * inverse.square() * along
        offset = -weight * inverse * total - slope * mean
        shape = (-1, *[1] * (values.ndim - 2))
        grad_values.addcmul_(values, slope.view(shape)).add_(offset.view(shape))
        return grad_values, grad_weight, grad_bias, *[None] * 5
