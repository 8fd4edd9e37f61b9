"""The invariance and decorrelation terms, forward and backward."""

import torch
from lightly.loss import BarlowTwinsLoss

from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub_train.losses import invariance_and_decorrelation

PEER = "lightly's `BarlowTwinsLoss`."
TARGET = "8 times its speed at a batch of 256 and 2048 dimensions, and no slower at any shape."

_SHAPES = [(64, 128), (2048, 128), (512, 512), (2048, 1024), (256, 2048), (2048, 2048)]
_DECORRELATION = 0.005
_NOISE = 0.05  # where both sides make the same three matrix products


def our_loss(z1: torch.Tensor, z2: torch.Tensor) -> torch.Tensor:
    invariance, decorrelation = invariance_and_decorrelation(z1, z2)
    return invariance + _DECORRELATION * decorrelation


def compare(batch: int, dimension: int, device: str, most_rounds: int) -> dict[str, float]:
    views = [torch.randn(batch, dimension, device=device, requires_grad=True) for _ in range(2)]
    their_loss = BarlowTwinsLoss(_DECORRELATION)
    torch.testing.assert_close(our_loss(*views), their_loss(*views), rtol=1e-3, atol=0)
    jobs = {
        "lightly": lambda: torch.autograd.grad(their_loss(*views), views),
        "trunkhub": lambda: torch.autograd.grad(our_loss(*views), views),
    }
    rounds = max(6, int(3e10 / (batch * dimension**2)))
    return race(jobs, min(rounds, most_rounds))


def measure(report: Report, device: str = "cpu", rounds: int = 400, largest: int = 2048) -> None:
    for batch, dimension in _SHAPES:
        if max(batch, dimension) > largest:
            continue
        seconds = compare(batch, dimension, device, rounds)
        ratio = seconds["lightly"] / seconds["trunkhub"]
        shape = f"{batch} x {dimension}"
        times = {f"{side}, ms": 1000 * taken for side, taken in seconds.items()}
        report.add({"Batch x dimension": shape, **times, "Ratio": ratio})
        report.check(shape, ratio >= (8 if (batch, dimension) == (256, 2048) else 1 - _NOISE))
