"""Skips non-finite updates, clips, and scales float16 losses, without the host having to look."""

import torch
from torch import Tensor, nn

_GROWTH_INTERVAL = 2000


class Guard(nn.Module):
    scale: Tensor
    """What the loss is multiplied by, so that float16 gradients do not underflow."""
    clean: Tensor
    streak: Tensor
    longest_streak: Tensor
    skipped: Tensor

    def __init__(self, clip: float | None, *, scales: bool) -> None:
        super().__init__()
        self._clip, self.scales = clip, scales
        self.register_buffer("scale", torch.tensor(2.0**12 if scales else 1.0))
        for name in ("clean", "streak", "longest_streak", "skipped"):
            self.register_buffer(name, torch.tensor(0))

    def update(self, optimizer: torch.optim.Optimizer, figures: Tensor) -> Tensor:
        """Step unless a figure or a gradient is not finite, and return whether one was not.

        Both are already averaged across ranks, so all ranks decide alike.
        """
        parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"]
        ]
        grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if self.scales:
            torch._foreach_div_(grads, self.scale)
        norm = nn.utils.get_total_norm(grads, foreach=True)
        if self._clip is not None:
            nn.utils.clip_grads_with_norm_(parameters, self._clip, norm, foreach=True)
        bad = ~(norm + figures.sum()).isfinite()
        optimizer.found_inf = bad.float()  # type: ignore[attr-defined]  # as GradScaler sets it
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
