"""Running float32 linear layers through oneDNN on AMD's CPUs.

torch gives them to MKL, which is tuned for Intel's. On an AMD EPYC, oneDNN does a ViT's products a
fifth faster with AVX2, and twice as fast with AVX-512. Its gradients are slower with AVX2, so this
is for inference alone.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def is_faster_on(device: torch.device) -> bool:
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return device.type == "cpu" and is_amd and torch.backends.mkldnn.is_available()


class OneDnnLinear(TorchFunctionMode):
    """A context in which linear layers use oneDNN. The model itself is not changed."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        chosen = _linear if func is functional.linear else func
        return chosen(*args, **(kwargs or {}))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute it as a 1 x 1 convolution. With one thread, `conv2d` would give that to MKL too."""
    column = input.reshape(1, -1, 1, input.shape[-1]).permute(0, 3, 1, 2)  # (1, D, tokens, 1)
    kernel = weight.contiguous()[:, :, None, None]
    bias = None if bias is None else bias.contiguous()  # oneDNN takes no notice of its stride
    output = torch.mkldnn_convolution(
        column, kernel, bias, padding=(0, 0), stride=(1, 1), dilation=(1, 1), groups=1
    )
    return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], len(weight))
