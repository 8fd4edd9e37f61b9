"""Where only the class token is pooled, a transformer's last block need compute no other."""

from collections.abc import Callable
from typing import Any

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from trunkhub_train.fitting.backbone import Backbone


def blocks_for_training(backbone: Backbone, example: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the trained blocks, with the shortcut if it agrees with them on this input."""
    model = backbone.model
    whole = backbone.halves.trained
    if type(model) is not VisionTransformer or model.global_pool != "token":
        return whole
    blocks = [block for block in model.blocks if next(block.parameters()).requires_grad]
    is_plain = blocks and (type(blocks[-1]), type(blocks[-1].attn)) == (Block, Attention)
    if not (backbone.is_cut and is_plain):
        return whole
    shortcut = nn.Sequential(*blocks[:-1], ClassTokenBlock(blocks[-1]), model.norm)
    with torch.no_grad():
        agrees = torch.allclose(shortcut(example), whole(example)[:, :1], rtol=1e-2, atol=1e-2)
    return shortcut if agrees else whole


class ClassTokenBlock(nn.Module):
    """A timm ViT block, with the same parameters, that maps (N, T, D) to its first token alone."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        attention = block.attn
        projected = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # each (N, heads, T, head width)
        attended = functional.scaled_dot_product_attention(
            attention.q_norm(query[:, :, :1]), attention.k_norm(key), value
        )
        first = tokens[:, :1] + block.ls1(attention.proj(attended.transpose(1, 2).flatten(2)))
        return first + block.ls2(block.mlp(block.norm2(first)))
