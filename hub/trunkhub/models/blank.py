"""Builds a model without drawing random weights that its stored ones would replace at once.

Drawing them is most of the time that timm takes to load a model; saving it pays for the hash.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = {
    Tensor.normal_,
    Tensor.uniform_,
    nn.init.kaiming_uniform_,
    nn.init.normal_,
    nn.init.uniform_,
}
_ADD_NO_LAYER = ("cache_dir", "features_only", "out_indices")


def skipping_draws(options: Mapping[str, Any]) -> AbstractContextManager[object]:
    """Return a context for `timm.create_model(**options)` with weights that are checked as whole.

    Options that may add a layer, such as a new head, get timm's own initialisation throughout.
    """
    given = {key: value for key, value in options.items() if value is not None}
    adds_none = all(
        key in _ADD_NO_LAYER or (key, given[key]) == ("num_classes", 0) for key in given
    )
    return _Zeros() if adds_none else nullcontext()


class _Zeros(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):  # a buffer need not be among the stored tensors
                tensor.detach().zero_()
                return tensor
        return func(*args, **kwargs)
