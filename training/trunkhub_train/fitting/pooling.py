"""Attention pooling over a transformer's tokens, which timm stores as `global_pool="map"`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trunkhub.core.hardware import without_tf32
from trunkhub_export.arrays import Floats, Ints, blocks, subsample
from trunkhub_train.fitting.activations import Activations
from trunkhub_train.fitting.adapters import LinearAdapter
from trunkhub_train.fitting.descent import (
    HEAD_LR,
    BalancedBatches,
    BalancedLoss,
    dropout_mask,
    make_optimizer,
    seeded_linear,
    take_step,
)

_BATCH_SIZE = 32
_LR = 2e-3
# Attention starts almost even, and a short training at `_LR` leaves it too even to find a small
# defect. In validation it did best where its rate times the steps came to this.
_ATTENTION_TRAVEL = 1.5
_EPOCHS = 15
_FEWEST_STEPS = 225
_MOST_STEPS = 3000
_SELECTOR_IMAGES = range(16, 257)
_LEAST_MARGIN = 0.15
_SATURATION = 100.0  # times the least margin, it leaves a patch a weight of exp(-15)


class AttentionPooling(nn.Module):
    """What timm's `AttentionPoolLatent` computes when its MLP is zero, with much less work.

    The query is the same for every image, so it is multiplied into the key's weights once. The
    values are linear, so they are taken of the pooled token alone. No token is ever projected.
    """

    def __init__(self, width: int, heads: int, seed: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.query = nn.Parameter(0.05 * torch.randn(heads, width // heads, generator=generator))
        self.key = seeded_linear(width, width, generator).weight
        self.value = seeded_linear(width, width, generator)
        self.projection = seeded_linear(width, width, generator)

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """Pool (N, T, D) to (N, D), as if the tokens were multiplied by `mask` (N, 1, D)."""
        if mask is None:
            mask = torch.ones_like(tokens[:, :1])
        heads, head_width = self.query.shape
        keys = self.key.unflatten(0, (heads, head_width))
        directions = torch.einsum("hd,hdc->hc", self.query, keys) / head_width**0.5  # (heads, D)
        logits = (directions * mask) @ tokens.mT  # (N, heads, T)
        pooled = (logits.softmax(dim=2) @ tokens) * mask  # (N, heads, D)
        value_weights = self.value.weight.unflatten(0, (heads, head_width))
        values = torch.einsum("nhc,hdc->nhd", pooled, value_weights).flatten(1) + self.value.bias
        return self.projection(values)

    @torch.no_grad()
    def embed(self, activations: Activations, rows: Ints) -> Floats:
        assert activations.tokens is not None
        with without_tf32(activations.device):
            parts = [
                self(activations.tokens.take(rows[part], activations.device)).cpu()
                for part in blocks(len(rows), _BATCH_SIZE)
            ]
        return torch.cat(parts).numpy()

    @torch.no_grad()
    def write_into(self, timm_pool: Any, adapter: LinearAdapter | None) -> None:
        """Make an `AttentionPoolLatent` compute this pooling, followed by `adapter`."""
        for parameter in timm_pool.parameters():
            parameter.zero_()
        timm_pool.norm.weight.fill_(1)
        # Any first layer will do while the second is zero, and later training can start from it.
        hidden, width = timm_pool.mlp.fc1.weight.shape
        first_layer = seeded_linear(width, hidden, torch.Generator().manual_seed(0))
        timm_pool.mlp.fc1.weight.copy_(first_layer.weight)
        timm_pool.q.bias.copy_(self.query.flatten())
        timm_pool.kv.weight.copy_(torch.cat([self.key, self.value.weight]))
        timm_pool.kv.bias[width:].copy_(self.value.bias)

        weight = self.projection.weight.cpu()
        bias = self.projection.bias.cpu()
        if adapter is not None:
            matrix = torch.from_numpy(adapter.matrix)
            weight = matrix @ weight
            bias = matrix @ bias + torch.from_numpy(adapter.bias)
        timm_pool.proj.weight.copy_(weight)
        timm_pool.proj.bias.copy_(bias)


@torch.enable_grad()
def train_pooling(
    activations: Activations, rows: Ints, labels: Ints, heads: int, seed: int = 0
) -> AttentionPooling:
    """Train a pooling, from random weights, to tell the classes of these rows apart."""
    assert activations.tokens is not None
    width = activations.tokens.row_shape[-1]
    loss = BalancedLoss(labels[rows], activations.device)
    pooling = AttentionPooling(width, heads, seed).to(activations.device)
    generator = torch.Generator().manual_seed(seed + 1)
    head = seeded_linear(width, len(loss.classes), generator)
    head.to(activations.device)
    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH_SIZE, _FEWEST_STEPS, _MOST_STEPS))
    optimizer = make_optimizer(
        [
            ([pooling.query, pooling.key], max(_LR, _ATTENTION_TRAVEL / steps)),
            ([*pooling.value.parameters(), *pooling.projection.parameters()], _LR),
            ([*head.parameters()], HEAD_LR),
        ]
    )

    batches = BalancedBatches(rows, labels, _BATCH_SIZE, seed)
    for step in range(steps):
        batch = batches(step)
        tokens = activations.tokens.take(batch, activations.device)
        mask = dropout_mask((len(batch), 1, width), generator).to(activations.device)
        torch.autograd.backward(loss(head(pooling(tokens, mask)), labels[batch]))
        take_step(optimizer, step, steps)
    return pooling


@torch.no_grad()
def class_token_pooling(
    activations: Activations, rows: Ints, heads: int
) -> AttentionPooling | None:
    """Return a pooling that gives the class token, so that a linear adapter can follow inside it.

    Attention knows no positions, but a linear function tells the class token from the patches by
    its content. That function becomes every head's key, scaled until the softmax saturates.

    Returns:
        None if the embedding is not the class token, or if the function fails on images that it
        was not fitted to.
    """
    if activations.tokens is None or len(rows) < _SELECTOR_IMAGES[0]:
        return None
    rows = rows[subsample(len(rows), _SELECTOR_IMAGES[-1])]
    tokens = activations.tokens.take(rows, torch.device("cpu"))  # (N, T, D)
    if not np.allclose(tokens[:, 0], activations.pooled[rows], rtol=1e-2, atol=1e-2):
        return None

    scores = tokens @ _class_token_direction(tokens[::2])
    margins = scores[:, 0] - scores[:, 1:].amax(dim=1)
    if not margins.min() >= _LEAST_MARGIN:
        return None

    direction = _class_token_direction(tokens)  # more images carry it further
    pooling = AttentionPooling(len(direction), heads)
    head_width = pooling.query.shape[1]
    pooling.query.fill_(_SATURATION / head_width**0.5)
    pooling.key.copy_(direction.expand_as(pooling.key))
    nn.init.eye_(pooling.value.weight)
    nn.init.eye_(pooling.projection.weight)
    return pooling.to(activations.device)


def _class_token_direction(tokens: Tensor) -> Tensor:
    """Return Fisher's discriminant of class tokens and patches, with a mean margin of 1."""
    class_tokens = tokens[:, 0]
    patches = tokens[:, 1:].flatten(0, 1)
    gap = (class_tokens.mean(0) - patches.mean(0)).double()
    scatter = (class_tokens.T.cov() + patches.T.cov()).double()
    ridge = 1e-3 * scatter.diagonal().mean() * torch.eye(len(gap))
    direction: Tensor = torch.linalg.solve(scatter + ridge, gap)
    return (direction / (direction @ gap)).float()
