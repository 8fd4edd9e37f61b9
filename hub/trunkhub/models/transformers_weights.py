"""From the tensors of transformers' DINOv2, ViT and ResNet to timm's."""

import math
import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

_RESNET = (
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^classifier\.1", "fc"),
)
_VIT = (
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
)


def to_timm_state(tensors: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    """Rename the tensors and join query, key and value. Position embeddings keep their grid."""
    state = {}
    for key, tensor in tensors.items():
        key = key.removeprefix(f"{family}.")
        for pattern, replacement in _RESNET if family == "resnet" else _VIT:
            key = re.sub(pattern, replacement, key)
        if not key.startswith(("mask_token", "pooler.")):
            state[key] = tensor.float() if tensor.is_floating_point() else tensor
    for key in [key for key in state if ".query." in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    if family == "dinov2_with_registers":  # timm's has positions for the patches alone
        state["cls_token"] = state["cls_token"] + state["pos_embed"][:, :1]
        state["pos_embed"] = state["pos_embed"][:, 1:]
    return state


def resample_positions(positions: Tensor, grid: Sequence[int], *, registers: bool) -> Tensor:
    """Resample a square grid as transformers does: unlike timm, only registers antialias."""
    prefix, patches = positions.tensor_split([0 if registers else 1], dim=1)
    side = math.isqrt(patches.shape[1])
    if patches.shape[1] == math.prod(grid) and (side**2 != math.prod(grid) or side == grid[0]):
        return positions
    square = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2).double()
    resampled = interpolate(square, tuple(grid), mode="bicubic", antialias=registers)
    return torch.cat([prefix, resampled.flatten(2).mT.to(positions.dtype)], dim=1)
