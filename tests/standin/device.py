"""A GPU whose tensors report `cuda:N` while the CPU computes them.

They carry CUDA's dispatch keys, so autocast, autograd and every test of `device.type` behave as on
a GPU. Each operator is first held to the rules in `rules.py`. It needs a CUDA build of torch but no
driver, and leaves traces in torch, so `pytest --standin` gives it a process of its own.
"""

from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
import torch._dynamo  # its tables must see torch before the patches
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._foreach_utils import _foreach_supported_types
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.standin import rules
from tests.standin.backward import run_backward

aten = torch.ops.aten
_move_module, _load_program, _trace = torch.nn.Module._apply, torch.jit.load, torch.jit.trace


@dataclass
class Gpu:
    operators: int = 0
    """How many have run on it."""
    tf32_convolutions: int = 0
    forbids_waiting: bool = False
    is_apple: bool = False
    """Whether it has MPS's limits: no float64, and fused optimisers that never skip a step."""
    generator: torch.Generator = field(default_factory=torch.Generator)

    def run(self, operator, args, kwargs):
        tensors = []
        bare = _each(lambda tensor: tensors.append(tensor) or _inside(tensor), (args, kwargs))
        home = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
        target = kwargs.get("device") or home
        if home is None and (target is None or torch.device(target).type != "cuda"):
            return operator(*args, **kwargs)
        target = torch.device(target)
        target = torch.device("cuda", 0) if target == torch.device("cuda") else target
        self.operators += 1
        rules.check_devices(operator, args, kwargs, tensors, home)
        if self.forbids_waiting and rules.waits(operator, args, kwargs, tensors, target):
            raise RuntimeError(f"called a synchronizing CUDA operation: {operator}")
        found = self._compute(operator, *bare)
        if target.type != "cuda":
            return found
        written = {id(_inside(t)): t for t in tensors} if operator._schema.is_mutable else {}
        return _each(lambda each: self._wrap(each, target, written), found)

    def _compute(self, operator, args, kwargs):
        kind = operator.overloadpacket
        kwargs = kwargs | {key: on_host for key, on_host in _ON_HOST.items() if kwargs.get(key)}
        if not self.is_apple and rules.allows_tf32(operator, args):
            self.tf32_convolutions += 1
            args = (_round_to_tf32(args[0]), _round_to_tf32(args[1]), *args[2:])
        if kind in (aten._softmax, aten._log_softmax) and args[2]:  # only CUDA widens as it goes
            args = (args[0].float(), args[1], False)
        if kind in rules.FUSED and self.is_apple:
            kwargs["found_inf"] = None
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **kwargs)
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.generator.get_state())
            found = operator(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return found

    def _wrap(self, values, device, written):
        if self.is_apple and values.dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        if (tensor := written.get(id(values))) is None:
            return GpuTensor(values, device)
        if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
            tensor.data = GpuTensor(values, device)
        return tensor


_ON_HOST = {"device": torch.device("cpu"), "pin_memory": False}


def _each(function, tree):
    """Map over the tensors in lists, tuples and dicts, several times as fast as torch's pytree."""
    if isinstance(tree, torch.Tensor):
        return function(tree)
    if type(tree) is dict:
        return {key: _each(function, item) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)([_each(function, item) for item in tree])
    return tree


def _inside(tensor):
    return tensor.inside if isinstance(tensor, GpuTensor) else tensor


def _round_to_tf32(values):
    """Keep 10 of the mantissa's 23 bits."""
    return ((values.view(torch.int32) + 2**12) >> 13 << 13).view(torch.float32)


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=values.dtype, device=device
        )
        tensor.inside = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        """Other threads come here, as a mode holds only in its own."""
        return cls.gpu.run(operator, args, kwargs or {})

    def __repr__(self):
        return f"{self.inside} on {self.device}"

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        memo[id(self)] = torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin
        return memo[id(self)]

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy()


_foreach_supported_types.append(GpuTensor)


class _Dispatch(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which would double the time of an operator

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return GpuTensor.gpu.run(operator, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """Those that copy from Python's or NumPy's memory would pass the dispatcher by."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor, torch.asarray) and kwargs.get("device"):
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        return function(*args, **kwargs)


def _move_in_place(module, *args, **kwargs):
    """A real move keeps each parameter's identity. Here, those that were traced lose it."""
    swapping = "torch.__future__._swap_module_params_on_conversion"
    with suppress(RuntimeError), patch(swapping, True):
        return _move_module(module, *args, **kwargs)
    with patch(swapping, False), patch(swapping.replace("swap", "overwrite"), True):
        return _move_module(module, *args, **kwargs)


def _trace_unobserved(*args, **kwargs):
    """Tracing works on the CPU, and would lose track of tensors that pass through a mode."""
    with _disable_current_modes(), _pop_mode_temporarily():
        return _trace(*args, **kwargs)


def _load_then_move(file, map_location=None, **kwargs):
    program = _load_program(file, "cpu", **kwargs)
    for module in program.modules():
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        for name, tensor in own:
            module._c.setattr(name, tensor.detach().to(map_location or "cpu"))
    return program


def _cuda_module(gpu):
    def synchronize(device=None):
        if gpu.forbids_waiting:
            raise RuntimeError("called a synchronizing CUDA operation: synchronize")

    answers = {"is_available": True, "device_count": 1, "current_device": 0, "_lazy_init": None}
    answers |= {"set_device": None, "is_bf16_supported": True, "max_memory_reserved": 0}
    answers |= {"is_current_stream_capturing": False}
    return {name: lambda *_, said=said, **__: said for name, said in answers.items()} | {
        "synchronize": synchronize,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "forbids_waiting", mode == "error"),
        "manual_seed": gpu.generator.manual_seed,
        "manual_seed_all": gpu.generator.manual_seed,
        "get_rng_state": lambda device=None: gpu.generator.get_state(),
        "set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
    }


@contextmanager
def torch_gpu():
    """Give PyTorch one GPU, and yield it."""
    gpu = GpuTensor.gpu = Gpu()
    torch._C._ensureCUDADeviceGuardSet()  # one that does nothing, for the rest of the process
    with ExitStack() as stack:
        stack.callback(torch._C._set_cudnn_enabled, torch._C._get_cudnn_enabled())
        torch._C._set_cudnn_enabled(False)
        for context in (
            patch.multiple(torch.cuda, **_cuda_module(gpu)),
            patch("torch.accelerator.is_available", lambda: False),  # so that nothing is pinned
            patch("torch.autograd._engine_run_backward", run_backward),
            patch("torch.jit.trace", _trace_unobserved),
            patch("torch.jit.load", _load_then_move),
            patch.object(torch.nn.Module, "_apply", _move_in_place),
            torch.jit.optimized_execution(False),
            sdpa_kernel(SDPBackend.MATH),
            _Constructors(),
            _Dispatch(),
        ):
            stack.enter_context(context)
        yield gpu
