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
    transformers: list[Any] = [each for each in module.modules() if type(each) is VisionTransformer]
    for model in transformers:
        pools_class_token = model.global_pool == "token" and model.attn_pool is None
        for index, block in enumerate(model.blocks):
            if _is_plain(block):
                is_last = index == len(model.blocks) - 1
                lean = _Block(block, class_token_only=pools_class_token and is_last)
                model.blocks[index] = lean.eval()
    return module


def _is_plain(block: Any) -> bool:
    """Tell whether a block has only the parts that `_Block` knows. A subclass may have more."""
    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    extras = [getattr(block.attn, name, None) for name in ("q_norm", "k_norm", "norm", "gate")]
    linears = (block.attn.qkv, block.attn.proj, block.mlp.fc2)
    return (
        all(isinstance(extra, nn.Identity | None) for extra in extras)
        and all(type(scale) in (LayerScale, nn.Identity) for scale in (block.ls1, block.ls2))
        and all(type(linear) is nn.Linear for linear in linears)
    )


class _Block(nn.Module):
    def __init__(self, block: Any, *, class_token_only: bool) -> None:
        super().__init__()
        self.class_token_only = class_token_only
        self.norm1 = block.norm1
        self.norm2 = block.norm2
        self.mlp = block.mlp

        attention = block.attn
        self.heads = attention.num_heads
        width = attention.qkv.out_features // 3
        self.query = _scaled(attention.qkv, attention.scale, slice(0, width))
        self.key = _scaled(attention.qkv, 1, slice(width, 2 * width))
        self.value = _scaled(attention.qkv, 1, slice(2 * width, 3 * width))
        self.key.register_parameter("bias", None)  # softmax takes no notice of it
        self.proj = _scaled(attention.proj, getattr(block.ls1, "gamma", 1))
        self.mlp.fc2 = _scaled(self.mlp.fc2, getattr(block.ls2, "gamma", 1))

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)  # (N, T, D)
        attending = normed
        if self.class_token_only:
            tokens = tokens[:, :1]
            attending = normed[:, :1]

        # Each is (N, tokens, heads, D / heads).
        query = self.query(attending).unflatten(2, (self.heads, -1))
        key = self.key(normed).unflatten(2, (self.heads, -1))
        value = self.value(normed).unflatten(2, (self.heads, -1))
        weights = (query.transpose(1, 2) @ key.permute(0, 2, 3, 1)).softmax(dim=-1)
        attended = weights @ value.transpose(1, 2)  # (N, heads, tokens, D / heads)
        tokens = tokens + self.proj(attended.transpose(1, 2).flatten(2))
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
