"""Finds a backbone among a checkpoint's tensors by their names and shapes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option, suggest
from trunkhub.models.checkpoint_files import Saved
from trunkhub.models.strict import some_of

_COUNTER = "num_batches_tracked"  # absent from old checkpoints, and unused in evaluation
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
# Tensors beside a transformer's blocks that change its features.
_TOKENS = ("cls_token", "dist_token", "reg_token", "register_tokens", "pos_embed")

Spelling = Callable[[str], str]
"""Turns one of timm's keys into the name that a checkpoint has for it."""


@dataclass(frozen=True)
class CheckpointLayout:
    backbone: str = ""
    """A pattern for the prefix of the copy to use, where a checkpoint holds several."""
    normalised: bool = True
    """False if it takes values from 0 to 1, without ImageNet's mean and deviation."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    crop_pct: float = 0.875


METHODS = {
    "barlow": CheckpointLayout(),
    "vicreg": CheckpointLayout(),
    "swav": CheckpointLayout(),
    "dino": CheckpointLayout(r"^teacher\.(module\.)?backbone\.$", interpolation="bicubic"),
    "mocov3": CheckpointLayout(r"(^|\.)base_encoder\.$"),
    "simclr": CheckpointLayout(normalised=False),
    "supcon": CheckpointLayout(),
    "paco": CheckpointLayout(r"(^|\.)encoder_q\.$"),
    "gpaco": CheckpointLayout(r"(^|\.)encoder_q\.$"),
    "trex": CheckpointLayout(interpolation="bicubic", crop_pct=1.0),
}
_LONG_NAMES = {"barlowtwins": "barlow"}


def method_name(name: str) -> str:
    """Return a method's key, however its name is spelt: `MoCo v3` is `mocov3`."""
    key = re.sub(r"[\s_-]", "", name.lower())
    key = _LONG_NAMES.get(key, key)
    if key not in METHODS:
        raise InputError(f"unknown {as_option('method', name)}; {suggest(key, METHODS)}")
    return key


@dataclass(frozen=True)
class BackboneCopy:
    """One place in a checkpoint that holds most of the architecture's tensors."""

    prefix: str
    spelling: Spelling
    tensors: Mapping[str, Saved]

    def get(self, key: str) -> Saved | None:
        return self.tensors.get(self.name(key))

    def name(self, key: str) -> str:
        return self.prefix + self.spelling(key)


def find_backbone(
    saved: Mapping[str, Saved], model: Any, *, method: str | None, prefix: str | None, where: str
) -> BackboneCopy:
    """Choose the copy of `model`, which has no head, that the user or the method means."""
    tensors = {_WRAPPERS.sub("", key): tensor for key, tensor in saved.items()}
    copies = _candidates(tensors, model)
    architecture = model.pretrained_cfg["architecture"]
    if not copies:
        contents = f"its tensors are {some_of(list(tensors))}" if tensors else "it holds no tensors"
        raise InputError(
            f"found no {architecture} in {where}, in any layout that timm knows: {contents}; "
            f"a model of another depth or width needs {as_option('model_args')}"
        )

    choices = ", ".join(repr(backbone.prefix) for backbone in copies)
    if prefix is not None:
        ending = "." + _WRAPPERS.sub("", prefix.strip(".") + ".")
        exact = [copy for copy in copies if f".{copy.prefix or '.'}" == ending]
        copies = exact or [copy for copy in copies if f".{copy.prefix}".endswith(ending)]
        if not copies:
            raise InputError(
                f"no {architecture} at {as_option('prefix', prefix)}; choose from {choices}"
            )

    # The copy is chosen before it is checked, or damage to it would silently select the other.
    layouts = [METHODS[method]] if method else list(METHODS.values())
    patterns = [layout.backbone for layout in layouts if layout.backbone]
    preferred = [copy for copy in copies if any(re.search(p, copy.prefix) for p in patterns)]
    copies = preferred or copies
    if not all(_are_equal(copies[0], other, model) for other in copies[1:]):
        raise InputError(
            f"{where} holds {architecture} more than once; "
            f"choose with {as_option('prefix')}: {choices}"
        )
    return copies[0]


def read_backbone(
    backbone: BackboneCopy, model: Any, head: set[str], where: str, *, resample: bool
) -> dict[str, Tensor]:
    """Return every tensor of `model`. `head` names modules that the checkpoint may have besides."""
    wanted = model.state_dict()
    architecture = model.pretrained_cfg["architecture"]
    state = {}
    missing = []
    for key, blank in wanted.items():
        saved = backbone.get(key)
        if saved is None:
            if key.endswith(_COUNTER):
                state[key] = blank
            else:
                missing.append(backbone.name(key))
            continue

        resampled = _resampled(saved, model) if resample and key == "pos_embed" else None
        if resampled is not None:
            state[key] = resampled
        elif saved.shape == blank.shape:
            state[key] = saved.read().to(blank.dtype)
        else:
            raise InputError(
                f"{backbone.name(key)} in {where} has the shape {list(saved.shape)}, but "
                f"{architecture} needs {list(blank.shape)}; "
                f"check {as_option('arch')} and {as_option('model_args')}"
            )

    if missing:
        raise InputError(f"{where} lacks {some_of(missing)}; {_describe_contents(backbone)}")
    broken = [backbone.name(key) for key in state if not state[key].isfinite().all()]
    if broken:
        raise InputError(f"{some_of(broken)} in {where} holds NaN or infinity; use an earlier one")
    _check_unused_tensors(backbone, model, head, where)
    return state


def _describe_contents(backbone: BackboneCopy) -> str:
    names = [
        key.removeprefix(backbone.prefix)
        for key in backbone.tensors
        if key.startswith(backbone.prefix)
    ]
    parts = list(dict.fromkeys(name.partition(".")[0] for name in names))
    return f"it holds {len(names)} tensors, under {some_of(parts)}"


def _resampled(positions: Saved, model: Any) -> Tensor | None:
    """Fit a transformer's position embeddings to the model's grid, if they hold a square one."""
    # The shape is (1, prefix + patches, D), where class and register tokens make the prefix.
    prefix = getattr(model, "num_prefix_tokens", 0)
    if getattr(model, "no_embed_class", False):
        prefix = 0
    if len(positions.shape) != 3 or positions.shape[::2] != model.pos_embed.shape[::2]:
        return None
    patches = positions.shape[1] - prefix
    if patches < 1 or math.isqrt(patches) ** 2 != patches:
        return None
    return resample_abs_pos_embed(
        positions.read().float(), model.patch_embed.grid_size, None, prefix
    )


def _check_unused_tensors(backbone: BackboneCopy, model: Any, head: set[str], where: str) -> None:
    """Refuse a larger network: a ResNet-34 holds every tensor of a ResNet-18, and more."""
    keys = [*model.state_dict(), *(name for name, _ in model.named_buffers())]
    used = {backbone.name(key) for key in keys}
    backbone_prefixes = {backbone.name(key.partition(".")[0] + ".") for key in keys if "." in key}
    backbone_prefixes |= {backbone.prefix + token for token in _TOKENS}
    heads = tuple(backbone.name(f"{name}.") for name in head)
    unused = [
        key for key in backbone.tensors if key.startswith(backbone.prefix) and key not in used
    ]
    spare = [
        k for k in unused if k.startswith(tuple(backbone_prefixes)) and not k.startswith(heads)
    ]
    if spare:
        raise InputError(
            f"{where} also holds {some_of(spare)}, which {model.pretrained_cfg['architecture']} "
            f"has no place for; {_describe_contents(backbone)}"
        )
    groups = sorted({key.removeprefix(backbone.prefix).partition(".")[0] for key in unused})
    if groups:
        log.info("Left out beside the backbone: %s", some_of(groups))


def _candidates(tensors: Mapping[str, Saved], model: Any) -> list[BackboneCopy]:
    """Return each prefix under which over half of the names occur, in its best spelling."""
    shapes = {k: t.shape for k, t in model.state_dict().items() if not k.endswith(_COUNTER)}
    best: dict[str, tuple[int, BackboneCopy]] = {}
    shape_matches: Counter[str] = Counter()
    for spelling in _spellings(model):
        wanted = {spelling(key): shape for key, shape in shapes.items()}
        name_matches: Counter[str] = Counter()

        # Cut each key at each dot. If the end is a wanted name, the start may be the prefix.
        for key, tensor in tensors.items():
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
                if key[start:] in wanted:
                    name_matches[key[:start]] += 1
                    if tensor.shape == wanted[key[start:]]:
                        shape_matches[key[:start]] += 1
        for prefix, count in name_matches.items():
            to_beat = best[prefix][0] if prefix in best else len(wanted) // 2
            if count > to_beat:
                best[prefix] = count, BackboneCopy(prefix, spelling, tensors)

    # A teacher and a student may share names but not shapes.
    most = max((shape_matches[prefix] for prefix in best), default=0)
    return [backbone for prefix, (_, backbone) in best.items() if 2 * shape_matches[prefix] >= most]


def _spellings(model: Any) -> list[Spelling]:
    positions = {name: str(index) for index, (name, _) in enumerate(model.named_children())}

    def sequential(key: str) -> str:
        """As after `nn.Sequential(*resnet.children())`, the usual way to drop a head."""
        child, dot, rest = key.partition(".")
        return positions.get(child, child) + dot + rest

    def shortcut(key: str) -> str:
        """As in the common CIFAR ResNets, SupCon's among them."""
        return key.replace(".downsample.", ".shortcut.")

    return [str, sequential, shortcut]


def _are_equal(first: BackboneCopy, second: BackboneCopy, model: Any) -> bool:
    pairs = ((first.get(key), second.get(key)) for key in model.state_dict())
    return all(
        a is b or (a and b and a.shape == b.shape and torch.equal(a.read(), b.read()))
        for a, b in pairs
    )
