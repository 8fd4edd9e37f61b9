"""What a user would run in place of trunkhub, each set up as its own documentation advises.

A peer takes batches of normalised images and returns all their embeddings. Files that take long
to make are kept in the work folder.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from timm.utils.onnx import onnx_export

from trunkhub import InputError
from trunkhub.core.hardware import has_native_bf16
from trunkhub_export.running.backends.openvino_runtime import openvino_core

Peer = Callable[[Iterable[np.ndarray]], np.ndarray]


def peers(model: torch.nn.Module, stem: Path, calibration: np.ndarray) -> dict[str, Peer]:
    """`model` is a timm model without a classifier, and `stem` begins the kept files' paths."""

    def kept(name: str, make: Callable[[str], object]) -> str:
        path = Path(f"{stem}-{name}")
        if not path.exists():
            make(str(path))
        return str(path)

    found = {"eager float32": _eager(model, bf16=False)}
    if has_native_bf16():
        found["eager bf16"] = _eager(model, bf16=True)
    is_vit = hasattr(model, "patch_embed")
    file = plain = kept(
        "timm.onnx", lambda out: onnx_export(copy.deepcopy(model), out, batch_size=2)
    )
    found["timm's ONNX export"] = _onnx_runtime(plain)
    if is_vit:
        shape = {"num_heads": model.blocks[0].attn.num_heads, "hidden_size": model.embed_dim}
        file = kept(
            "fused.onnx", lambda out: optimize_model(plain, "vit", **shape).save_model_to_file(out)
        )
        found["transformer optimiser"] = _onnx_runtime(file)
    options = {"per_channel": True, "extra_options": {"DefaultTensorType": 1}}
    options |= {"op_types_to_quantize": ["MatMul", "Attention"]} if is_vit else {}
    dynamic = kept("dynamic.onnx", lambda out: _dynamic(file, out, options))
    found["dynamic quantiser"] = _onnx_runtime(dynamic)
    with suppress(InputError):
        openvino_core()  # which imports it with its telemetry off
        import openvino

        example = {
            "example_input": torch.from_numpy(calibration[:1]),
            "input": [calibration[:1].shape],
        }
        converted = kept(
            "openvino.xml",
            lambda out: openvino.save_model(openvino.convert_model(model, **example), out, False),
        )
        found["OpenVINO"] = _openvino(converted)
        if find_spec("nncf"):
            int8 = kept("nncf.xml", lambda out: _nncf(converted, out, calibration, is_vit))
            found["OpenVINO, NNCF int8"] = _openvino(int8)
    return found


def _dynamic(file: str, out: str, options: dict[str, object]) -> None:
    import onnx

    model = onnx.load(file)
    del model.graph.value_info[:]  # the quantiser's own shape inference disagrees with them
    quantize_dynamic(model, out, **options)


def _eager(model: torch.nn.Module, *, bf16: bool) -> Peer:
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def run(batches: Iterable[np.ndarray]) -> np.ndarray:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            inputs = (torch.from_numpy(b).to(memory_format=torch.channels_last) for b in batches)
            return torch.cat([model(batch).float() for batch in inputs]).numpy()

    return run


def _onnx_runtime(file: str) -> Peer:
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return lambda batches: np.concatenate([session.run(None, {"input0": b})[0] for b in batches])


def _openvino(file: str) -> Peer:
    """It picks bf16 by itself. One image takes its latency mode, and more its throughput mode."""
    import openvino

    single, many = (
        openvino_core().compile_model(file, "CPU", {"PERFORMANCE_HINT": hint})
        for hint in ("LATENCY", "THROUGHPUT")
    )
    rows: list[np.ndarray | None] = []
    queue = openvino.AsyncInferQueue(many)

    @queue.set_callback
    def _(request: openvino.InferRequest, row: int) -> None:
        rows[row] = request.get_output_tensor(0).data[0].copy()

    def run(batches: Iterable[np.ndarray]) -> np.ndarray:
        rows.clear()
        for batch in batches:
            for image in batch:
                rows.append(single(batch)[0][0] if len(batch) == 1 else None)
                if len(batch) > 1:
                    queue.start_async([image[None]], len(rows) - 1)
        queue.wait_all()
        return np.array(rows)

    return run


def _nncf(file: str, out: str, calibration: np.ndarray, is_vit: bool) -> None:
    import sys

    sys.modules["openvino_telemetry"] = None  # NNCF reports through it too
    import nncf
    import openvino

    kind = {"model_type": nncf.ModelType.TRANSFORMER} if is_vit else {}
    images = nncf.Dataset(list(calibration[:, None]))
    openvino.save_model(nncf.quantize(openvino_core().read_model(file), images, **kind), out, False)
