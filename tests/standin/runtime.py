"""ONNX Runtime's GPU providers as their manual describes them. Its CPU provider computes.

Copies to and from the device arrive only when they are waited for, so a missing wait reads zeros.
TensorRT builds an engine unless its cache has one of that file's name, and keeps to its profile.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import onnxruntime as ort

from trunkhub_export.running.backends import providers
from trunkhub_export.running.backends.providers import CPU, CUDA, TENSORRT


@dataclass
class Record:
    options: list = field(default_factory=list)
    """What the first provider of each GPU session was given."""
    engines_built: int = 0
    splits_graphs: bool = False
    """Whether TensorRT takes graphs in parts, and so refuses a profile of the input alone."""


class _Transfer:
    def __init__(self, array, gpu):
        self.gpu, self.arrived, self._sent = gpu, np.zeros_like(array), array

    def wait(self):
        self.arrived = self._sent


class _Binding:
    def __init__(self):
        self.inputs, self.names, self.outputs = {}, [], []

    def bind_ortvalue_input(self, name, value):
        self.inputs[name] = value

    def bind_output(self, name, device, gpu):
        self.names.append(name)

    def synchronize_inputs(self):
        for value in self.inputs.values():
            value.wait()

    def synchronize_outputs(self):
        for value in self.outputs:
            value.wait()

    def copy_outputs_to_cpu(self):
        return [value.arrived for value in self.outputs]


class _Session(ort.InferenceSession):
    def __init__(self, record, source, options, wanted, **more):
        self._name, self._given = wanted[0]
        self._record, self._largest = record, 0
        record.options.append(self._given)
        if self._name == TENSORRT:
            source = self._engine(source)
        super().__init__(source, options, [CPU], **more)

    def _engine(self, source):
        if "trt_profile_max_shapes" not in self._given:
            return source  # it is built for the first batch, and again for each larger one
        if self._record.splits_graphs:
            raise RuntimeError("User needs to provide all the dynamic shape inputs")
        if not self._given.get("trt_engine_cache_enable"):
            self._record.engines_built += 1
            return source
        engine = Path(self._given["trt_engine_cache_path"], f"{Path(source).stem}.engine")
        if not engine.exists():
            self._record.engines_built += 1
            engine.write_bytes(Path(source).read_bytes())
        return engine.read_bytes()

    def get_providers(self):
        return [self._name, CPU]

    def io_binding(self):
        return _Binding()

    def run_with_iobinding(self, binding):
        gpu = self._given["device_id"]
        for name, value in binding.inputs.items():
            assert value.gpu == gpu, "the input lies on another GPU"
            if self._name == TENSORRT:
                self._check_shape(name, value.arrived.shape)
        feeds = {name: value.arrived for name, value in binding.inputs.items()}
        binding.outputs = [_Transfer(array, gpu) for array in self.run(binding.names, feeds)]

    def _check_shape(self, name, shape):
        if "trt_profile_max_shapes" not in self._given:
            self._record.engines_built += shape[0] > self._largest
            self._largest = max(self._largest, shape[0])
            return
        low, high = (
            np.array(self._given[f"trt_profile_{end}_shapes"].split(f"{name}:")[1].split("x"), int)
            for end in ("min", "max")
        )
        if not ((low <= shape) & (shape <= high)).all():
            raise RuntimeError("TensorRT EP failed to call setInputShape()")


@contextmanager
def gpu_providers(count=1):
    """Give ONNX Runtime `count` GPUs, and yield the `Record` of what it is asked."""
    record = Record()
    real_session, real_value = ort.InferenceSession, ort.OrtValue.ortvalue_from_numpy

    class Session:
        def __new__(cls, source, options=None, providers=None, **more):
            if providers and providers[0][0] in (CUDA, TENSORRT):
                return _Session(record, source, options, providers, **more)
            return real_session(source, options, providers, **more)

    def value(array, device="cpu", gpu=0):
        return real_value(array) if device == "cpu" else _Transfer(array, gpu)

    with (
        patch.multiple(
            ort,
            InferenceSession=Session,
            OrtValue=SimpleNamespace(ortvalue_from_numpy=value),
            get_available_providers=lambda: [TENSORRT, CUDA, CPU],
        ),
        patch.multiple(providers, count_gpus=lambda: count, preload_libraries=lambda: None),
    ):
        yield record
