"""The training step that attention pooling and fine-tuning share: cross-entropy plus CDL."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trunkhub_export.arrays import Ints
from trunkhub_train.losses import cdl_loss

HEAD_LR = 3e-3
_WEIGHT_DECAY = 0.05
_DROPOUT = 0.35  # more helps small sets a little, but costs mAP where there are many classes
_WARMUP = 0.1  # of the steps


class BalancedBatches:
    """Draws an image with a chance of 1 / sqrt(its class's size), so rare classes are learnt too.

    A batch depends only on its step, so that a resumed run draws the same ones.
    """

    def __init__(self, rows: Ints, labels: Ints, batch_size: int, seed: int = 0) -> None:
        self._rows = rows
        self._batch_size = batch_size
        self._seed = seed
        self._cumulative = np.cumsum(class_weights(labels[rows]))

    def __call__(self, step: int) -> Ints:
        draws = np.random.default_rng([self._seed, step]).random(self._batch_size)
        return self._rows[np.searchsorted(self._cumulative, draws * self._cumulative[-1])]


def class_weights(labels: Ints) -> np.ndarray:
    """Weigh each image by 1 / sqrt(its class's size). The weights average 1."""
    weights = 1 / np.sqrt(np.bincount(labels)[labels])
    return weights / weights.mean()


class BalancedLoss:
    """Cross-entropy plus CDL, under which no class gains by being drawn more often.

    `BalancedBatches` evens the classes out only half way, as repeating a rare class's few images
    more often would overfit them. Logit adjustment (Menon et al., ICLR 2021) does the rest.
    The loss adds the log of each class's share of the batches, so the network need not learn it.
    """

    def __init__(self, labels: Ints, device: torch.device) -> None:
        """`labels` are those of all the rows that batches are drawn from."""
        self.classes, members = np.unique(labels, return_inverse=True)
        shares = np.bincount(members, class_weights(labels)) / len(labels)
        self._log_shares = torch.from_numpy(np.log(shares)).float().to(device)

    def __call__(self, logits: Tensor, labels: Ints) -> Tensor:
        """`logits` has a column for each of `classes`."""
        target = torch.as_tensor(np.searchsorted(self.classes, labels), device=logits.device)
        adjusted = logits + self._log_shares
        return functional.cross_entropy(adjusted, target) + cdl_loss(adjusted, target)


def dropout_mask(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Return factors that drop some of the channels, and leave the global random state alone.

    A few hundred images are soon told apart by a few channels, which new images do not share.
    """
    is_kept = torch.rand(*shape, generator=generator) >= _DROPOUT
    return is_kept / (1 - _DROPOUT)


def make_optimizer(groups: Sequence[tuple[Sequence[Tensor], float]]) -> torch.optim.AdamW:
    """Take parameters with their peak learning rates. Only matrices decay."""
    settings: list[dict[str, Any]] = [
        {
            "params": [parameter for parameter in parameters if (parameter.ndim > 1) == decays],
            "peak_lr": peak_lr,
            "weight_decay": _WEIGHT_DECAY if decays else 0.0,
        }
        for parameters, peak_lr in groups
        for decays in (True, False)
    ]
    return torch.optim.AdamW([group for group in settings if group["params"]], fused=True)


def take_step(optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
    """Apply the gradients at a rate that warms up, and then falls along a cosine."""
    warmup = (step + 1) / (_WARMUP * steps)
    cosine = 0.5 + 0.5 * math.cos(math.pi * step / steps)
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * min(warmup, cosine)
    optimizer.step()
    optimizer.zero_grad()


def seeded_linear(inputs: int, outputs: int, generator: torch.Generator) -> nn.Linear:
    """Initialise a layer as torch does, but leave the global random state alone."""
    layer = torch.nn.utils.skip_init(nn.Linear, inputs, outputs)
    assert isinstance(layer, nn.Linear)
    nn.init.uniform_(layer.weight, -(inputs**-0.5), inputs**-0.5, generator)
    nn.init.zeros_(layer.bias)
    return layer
