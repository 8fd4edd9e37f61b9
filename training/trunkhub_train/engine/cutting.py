"""Cuts a timm backbone after its frozen blocks, so that their output can be kept.

No architecture is named here. One pass shows the order in which a model calls its blocks, and a
second one proves that the two halves compute what the whole does.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trunkhub_train.engine.norms import evaluating


class SplitBackbone(NamedTuple):
    """A backbone cut after its frozen blocks."""

    frozen: Callable[[Tensor], Tensor]
    """From normalised images to activations."""
    trained: Callable[[Tensor], Tensor]
    """From those to what timm's `forward_features` returns."""


class _Call(NamedTuple):
    """A layer or block, with what it is given besides the activations, such as rotary positions."""

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def cut_after_frozen(model: Any) -> SplitBackbone | None:
    """Cut a model before the first block that trains or is random.

    The halves are for the model's present device and the input size of its `pretrained_cfg`.

    Returns:
        The halves, or None if no block is frozen or the later blocks are not a plain chain.
    """
    parameter = next(model.parameters())
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(3, *model.pretrained_cfg["input_size"], generator=generator).to(parameter)

    calls = _trace(model, images[:1])
    count = 0
    while count < len(calls) and _is_constant(calls[count].module):
        count += 1
    if not _includes_a_block(calls[:count], calls):
        return None

    if count == len(calls):
        frozen = model.forward_features
    else:
        frozen = partial(_run_until, model, calls[count].module)
    halves = SplitBackbone(frozen, partial(_run_chain, calls[count:]))
    return halves if _equals_whole(halves, model, images[1:]) else None


def _layers_and_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield a model's parts, looking inside its lists and stages but not inside its blocks."""
    for child in module.children():
        if isinstance(child, nn.Sequential | nn.ModuleList) or hasattr(child, "blocks"):
            yield from _layers_and_blocks(child)
        else:
            yield child


def _trace(model: Any, images: Tensor) -> list[_Call]:
    calls = []

    def record(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.append(_Call(module, args[1:], kwargs))

    with ExitStack() as hooks, evaluating(model), torch.enable_grad():
        for module in _layers_and_blocks(model):
            hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        model.forward_features(images)
    return calls


def _is_constant(block: nn.Module) -> bool:
    """Tell whether a block maps an input to the same output throughout training."""
    for module in block.modules():
        drops = any(getattr(module, name, 0) for name in ("p", "prob", "drop_prob"))
        if drops or (isinstance(module, _BatchNorm) and module.training):
            return False
    return not any(parameter.requires_grad for parameter in block.parameters())


def _includes_a_block(frozen: list[_Call], calls: list[_Call]) -> bool:
    """A stem alone is not worth keeping. The block is the commonest part that has parts itself."""
    kinds = Counter(type(call.module) for call in calls if any(call.module.children()))
    if not kinds:
        return False
    block, _ = kinds.most_common(1)[0]
    return any(type(call.module) is block for call in frozen)


class _Reached(Exception):  # it ends a pass early, and is no error
    """Carries the input of the first block that trains."""


def _run_until(model: Any, block: nn.Module, images: Tensor) -> Tensor:
    def stop(_: nn.Module, args: tuple[Any, ...]) -> None:
        raise _Reached(args[0])

    try:
        with block.register_forward_pre_hook(stop):
            model.forward_features(images)
    except _Reached as reached:
        activations: Tensor = reached.args[0]
    return activations


def _run_chain(calls: list[_Call], activations: Tensor) -> Tensor:
    for module, args, kwargs in calls:
        activations = module(activations, *args, **kwargs)
    return activations


def _equals_whole(halves: SplitBackbone, model: Any, images: Tensor) -> bool:
    """Try the halves on other images than the traced one."""
    with evaluating(model), torch.enable_grad():
        whole = model.forward_features(images)
        try:
            activations = halves.frozen(images)
            if activations.requires_grad:  # a parameter outside the blocks trains, such as a token
                return False
            return torch.allclose(halves.trained(activations), whole, rtol=1e-3, atol=1e-4)
        except (RuntimeError, TypeError, ValueError, AttributeError, LookupError, AssertionError):
            return False  # the model does something between its blocks, such as reshaping
