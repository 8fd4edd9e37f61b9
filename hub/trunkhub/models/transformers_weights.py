"""From the tensors of transformers' models to timm's.

timm's own checkpoint filters read the authors' layouts, and none of them reads transformers'.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

_RESNET = (
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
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
_DINOV3_VIT = (
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.patch_embeddings", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^(model\.)?layer\.", "blocks."),
    (r"attention\.q_proj\.bias", "attn.q_bias"),
    (r"attention\.v_proj\.bias", "attn.v_bias"),
    (r"attention\.o_proj", "attn.proj"),
    (r"attention\.", "attn."),
    (r"layer_scale(\d)\.lambda1", r"gamma_\1"),
    (r"gate_proj", "fc1_g"),
    (r"up_proj", "fc1"),
    (r"down_proj", "fc2"),
)
_CONVNEXT = (
    (r"^(model|encoder)\.", ""),
    (r"^embeddings\.patch_embeddings", "stem.0"),
    (r"^embeddings\.layernorm", "stem.1"),
    (r"^stages\.0\.downsample_layers", "stem"),
    (r"downsampling_layer|downsample_layers", "downsample"),
    (r"\.layers\.", ".blocks."),
    (r"dwconv|depthwise_conv", "conv_dw"),
    (r"pwconv|pointwise_conv", "mlp.fc"),
    (r"layer_scale_parameter", "gamma"),
    (r"^layer_?norm", "head.norm"),
    (r"layer_?norm", "norm"),
    (r"^classifier", "head.fc"),
)
_IMAGE_TEXT = (
    (r"^vision_model\.", ""),
    (r"^embeddings\.class_embedding", "cls_token"),
    (r"^embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^embeddings\.patch_embedding", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^post_layernorm", "norm"),
    (r"^encoder\.layers\.", "blocks."),
    (r"self_attn\.out_proj", "attn.proj"),
    (r"self_attn", "attn"),
    (r"layer_norm(\d)", r"norm\1"),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.attention\.", "attn_pool."),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.", "attn_pool."),
    (r"^(visual_projection|classifier)", "head"),
)
_NAFLEX = (*_IMAGE_TEXT, (r"^patch_embed\.", "embeds."), (r"^pos_embed", "embeds.pos_embed"))
RENAMES: dict[str, Sequence[tuple[str, Any]]] = {
    "dinov2": _VIT,
    "dinov2_with_registers": _VIT,
    "dinov3_vit": _DINOV3_VIT,
    "dinov3_convnext": _CONVNEXT,
    "clip": _IMAGE_TEXT,
    "siglip": _IMAGE_TEXT,
    "siglip2": _NAFLEX,
    "vit": _VIT,
    "convnext": _CONVNEXT,
    "resnet": _RESNET,
}
"""For each family, the substitutions that make timm's name of a tensor, in order."""

_UNUSED = re.compile(r"^(mask_token|pooler\.|text_|logit_)|position_ids$")


def to_timm_state(tensors: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    """Rename and reshape the image encoder's tensors. Position embeddings keep their grid."""
    state = {}
    for key, tensor in tensors.items():
        key = key.removeprefix(f"{family}.")
        for pattern, replacement in RENAMES[family]:
            key = re.sub(pattern, replacement, key)
        if not _UNUSED.search(key):
            state[key] = tensor.float() if tensor.is_floating_point() else tensor

    _join_attention(state, "query", "key", "value")
    _join_attention(state, "q_proj", "k_proj", "v_proj")
    if family == "dinov2_with_registers":  # timm's has positions for the patches alone
        state["cls_token"] = state["cls_token"] + state["pos_embed"][:, :1]
        state["pos_embed"] = state["pos_embed"][:, 1:]
    elif family == "dinov3_vit":
        state = _finish_dinov3(state)
    elif family == "clip":
        _finish_clip(state)
    elif family in ("siglip", "siglip2"):
        _finish_siglip(state)
    return state


def _join_attention(state: dict[str, Tensor], query: str, key: str, value: str) -> None:
    for name in [name for name in state if f".{query}." in name]:
        parts = [state.pop(name.replace(query, part)) for part in (query, key, value)]
        state[name.replace(query, "qkv")] = torch.cat(parts)


def _finish_dinov3(state: dict[str, Tensor]) -> dict[str, Tensor]:
    if not state["reg_token"].numel():
        del state["reg_token"]
    if "blocks.0.mlp.fc1_g.weight" in state:
        return {key.replace(".fc1.", ".fc1_x."): tensor for key, tensor in state.items()}
    return state


def _finish_clip(state: dict[str, Tensor]) -> None:
    state["cls_token"] = state["cls_token"][None, None]
    state["pos_embed"] = state["pos_embed"][None]
    if "head.weight" in state:  # timm's head has a bias, and the projection has none
        state.setdefault("head.bias", torch.zeros(len(state["head.weight"])))


def _finish_siglip(state: dict[str, Tensor]) -> None:
    for kind in ("weight", "bias"):
        query, key, value = state.pop(f"attn_pool.in_proj_{kind}").chunk(3)
        state[f"attn_pool.q.{kind}"] = query
        state[f"attn_pool.kv.{kind}"] = torch.cat([key, value])
    if "pos_embed" in state:
        state["pos_embed"] = state["pos_embed"][None]
    else:  # NaFlex keeps a grid, (1, H, W, D), and resamples it for each image
        positions = state["embeds.pos_embed"]
        side = math.isqrt(len(positions))
        state["embeds.pos_embed"] = positions.reshape(1, side, side, -1)


def resample_positions(state: Mapping[str, Tensor], grid: Sequence[int]) -> Tensor:
    """Resample a ViT's `pos_embed` as transformers does: unlike timm, only registers antialias."""
    positions = state["pos_embed"]
    has_registers = "reg_token" in state
    has_class_position = "cls_token" in state and not has_registers
    prefix, patches = positions.tensor_split([int(has_class_position)], dim=1)
    side = math.isqrt(patches.shape[1])
    # As many patches mean the same grid, unless they form a square and `grid` is not one.
    is_square = side**2 == patches.shape[1]
    if patches.shape[1] == math.prod(grid) and (not is_square or side == grid[0]):
        return positions

    # Interpolate as an image: (1, side * side, D) to (1, D, side, side), and back.
    square = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2).double()
    resampled = interpolate(square, tuple(grid), mode="bicubic", antialias=has_registers)
    return torch.cat([prefix, resampled.flatten(2).mT.to(positions.dtype)], dim=1)
