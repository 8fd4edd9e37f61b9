"""What CUDA refuses, what makes its host wait, and where it uses TF32."""

import torch

aten = torch.ops.aten
FUSED = {aten._fused_sgd_, aten._fused_adam_, aten._fused_adamw_}
_COPYING = {aten._to_copy, aten.copy_, aten._foreach_copy_}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKING_SCALARS = {
    *(aten.fill_, aten.masked_fill, aten.masked_fill_, *_INDEXING),
    *(aten._foreach_add_, aten._foreach_mul_, aten._foreach_div_),
}
_READING_BACK = {  # a value, or a shape that depends on values
    *(aten._local_scalar_dense, aten.equal, aten._linalg_check_errors, aten.bincount),
    *(aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim, aten.unique_consecutive),
}


def check_devices(operator, args, kwargs, tensors, device):
    """Raise as CUDA would. `device` is that of the first tensor on a GPU, if any is."""
    kind = operator.overloadpacket
    if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if kind in _COPYING or "device" in kwargs:
        return
    exempt = []
    if kind in _INDEXING and args[0].is_cuda:
        exempt += args[1]
    if kind in _TAKING_SCALARS or torch.Tag.pointwise in operator.tags:
        result = kwargs.get("out", args[0] if operator._schema.is_mutable else None)
        exempt += [tensor for tensor in tensors if tensor.ndim == 0 and tensor is not result]
    for tensor in tensors:
        if tensor.device != device and not any(tensor is other for other in exempt):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {operator} got {device} "
                f"and {tensor.device}"
            )
    if kind in FUSED:  # the kernel walks a weight, its gradient and its state with one index
        lists = [each for each in args[:4] if isinstance(each, list) and each]
        if any(len(set(map(_layout, group))) > 1 for group in zip(*lists, strict=True)):
            raise RuntimeError(f"{operator} needs tensors of the same dtype, device, and layout")


def _layout(tensor):
    return tensor.dtype, *(tensor.stride(axis) for axis, n in enumerate(tensor.shape) if n > 1)


def waits(operator, args, kwargs, tensors, target):
    """Tell whether the host has to wait until the device has done all its work."""
    kind = operator.overloadpacket
    if kind in _COPYING:
        crosses = any(tensor.device.type != target.type for tensor in tensors)
        return crosses and not (kwargs.get("non_blocking") or any(args[2:]))
    if kind in _INDEXING:
        return any(i is not None and (i.is_cpu or i.dtype == torch.bool) for i in args[1])
    return kind in _READING_BACK


def allows_tf32(operator, args):
    if operator.overloadpacket is aten.convolution:
        allowed = torch.backends.cudnn.conv.fp32_precision == "tf32"
    else:  # a traced convolution has a switch of its own
        allowed = operator.overloadpacket is aten._convolution and args[-1]
    return allowed and args[0].dtype == torch.float32
