"""Rewriting timm's vision transformers to give the same pooled features with less work.

Queries, keys and values get a product each, so no tensor is split or copied between them. The
attention's scale and LayerScale move into the weights. Where only the class token is pooled, the
last block computes only that token.
"""

import copy
from itertools import chain
from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


def streamlined(module: nn.Module) -> nn.Module:
    """Return a copy for inference, which shares the weights that it leaves alone.

    `module` must not read a transformer's tokens other than by its own pooling.
    """
    shared = {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())}
    module = copy.deepcopy(module, shared)
    model: Any
    for model in [each for each in module.modules() if type(each) is VisionTransformer]:
        pools_first = model.global_pool == "token" and model.attn_pool is None
        for index, block in enumerate(model.blocks):
            if _is_plain(block):
                is_last = index == len(model.blocks) - 1
                model.blocks[index] = _Block(block, first_only=pools_first and is_last).eval()
    return module


def _is_plain(block: Any) -> bool:
    if type(block) is not Block or (type(block.attn), type(block.mlp)) != (Attention, Mlp):
        return False
    extras = [getattr(block.attn, name, None) for name in ("q_norm", "k_norm", "norm", "gate")]
    return (
        all(isinstance(extra, nn.Identity | None) for extra in extras)
        and all(type(scale) in (LayerScale, nn.Identity) for scale in (block.ls1, block.ls2))
        and all(type(it) is nn.Linear for it in (block.attn.qkv, block.attn.proj, block.mlp.fc2))
    )


class _Block(nn.Module):
    def __init__(self, block: Any, *, first_only: bool) -> None:
        super().__init__()
        attention, self.first_only = block.attn, first_only
        self.norm1, self.norm2, self.mlp = block.norm1, block.norm2, block.mlp
        self.heads = attention.num_heads
        width = attention.qkv.out_features // 3
        self.query, self.key, self.value = (
            _scaled(attention.qkv, scale, slice(part * width, (part + 1) * width))
            for part, scale in enumerate([attention.scale, 1, 1])
        )
        self.key.register_parameter("bias", None)  # softmax takes no notice of it
        self.proj = _scaled(attention.proj, getattr(block.ls1, "gamma", 1))
        self.mlp.fc2 = _scaled(self.mlp.fc2, getattr(block.ls2, "gamma", 1))

    def forward(self, tokens: Tensor) -> Tensor:
        asking = normed = self.norm1(tokens)
        if self.first_only:
            tokens, asking = tokens[:, :1], normed[:, :1]
        query, key, value = (
            part.unflatten(2, (self.heads, -1))
            for part in (self.query(asking), self.key(normed), self.value(normed))
        )
        weights = (query.transpose(1, 2) @ key.permute(0, 2, 3, 1)).softmax(dim=-1)
        tokens = tokens + self.proj((weights @ value.transpose(1, 2)).transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.norm2(tokens))


@torch.no_grad()
def _scaled(layer: nn.Linear, scale: Tensor | float, rows: slice = slice(None)) -> nn.Linear:
    """Return a layer that gives these rows of the output, each times its scale."""
    weight = (layer.weight[rows].T * scale).T.contiguous()
    result = nn.Linear(layer.in_features, len(weight), bias=False, device="meta")
    result.weight = nn.Parameter(weight, requires_grad=False)
    if layer.bias is not None:
        result.bias = nn.Parameter(layer.bias[rows] * scale, requires_grad=False)
    return result
