"""The invariance and decorrelation terms against lightly's BarlowTwinsLoss, forward and backward.

    python benchmarks/training_losses.py [--device cuda]

Target: 8x at batch 256 and dimension 2048, and no slower at any shape.
"""

import argparse
from statistics import median

import torch
from lightly.loss import BarlowTwinsLoss
from training_common import take_turns

from trunkhub_train.losses import invariance_and_decorrelation

SHAPES = [
    *[(16, 16), (64, 128), (128, 128), (256, 128), (2048, 128)],
    *[(512, 512), (1023, 1024), (2048, 1024), (256, 2048), (2048, 2048)],
]


def ours(z1: torch.Tensor, z2: torch.Tensor) -> torch.Tensor:
    invariance, decorrelation = invariance_and_decorrelation(z1, z2)
    return invariance + 0.005 * decorrelation


def compare(batch: int, dimension: int, device: torch.device) -> None:
    views = [torch.randn(batch, dimension, device=device, requires_grad=True) for _ in range(2)]
    theirs = BarlowTwinsLoss(0.005)
    torch.testing.assert_close(ours(*views), theirs(*views), rtol=1e-3, atol=0)
    jobs = {
        "ours": lambda: torch.autograd.grad(ours(*views), views),
        "lightly": lambda: torch.autograd.grad(theirs(*views), views),
    }
    rounds = min(400, max(6, int(3e10 / (batch * dimension**2))))
    fast, slow = (median(each[1:]) for each in take_turns(jobs, rounds, device).values())
    print(f"| {batch} x {dimension} | {slow * 1e3:.2f} | {fast * 1e3:.2f} | {slow / fast:.1f}x |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    print("| Batch x dimension | lightly, ms | trunkhub, ms | Ratio |\n|---|---:|---:|---:|")
    for shape in SHAPES:
        compare(*shape, device)
