"""Images a second of ONNX exports on a GPU, from an array on the host to an array on the host."""

from functools import partial

import numpy as np
import timm
import torch

from benchmarks.common.inputs import exported
from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub import open_data
from trunkhub.core.hardware import resolve_device
from trunkhub.models.resolver import resolve_model
from trunkhub_export import load_extractor
from trunkhub_export.running.similarity import cosines

PEER = (
    "Eager PyTorch at the same precision. Its defaults allow TF32, which the export does not use."
)
TARGET = "A cosine of 0.999 with the CPU's features."

BATCH_SIZES = [1, 16, 128]


@torch.inference_mode()
def run_eagerly(model: torch.nn.Module, batch: np.ndarray) -> np.ndarray:
    weight = next(model.parameters())
    images = torch.from_numpy(batch).to(weight.device)
    return model(images.to(weight.dtype, memory_format=torch.channels_last)).float().cpu().numpy()


def measure(
    report: Report,
    data: str,
    model: str = "resnet50.a1_in1k",
    device: str = "cuda",
    tensorrt: bool = False,
    batch_size: list[int] = BATCH_SIZES,
    rounds: int = 45,
) -> None:
    images = open_data(data).images
    on_cpu = load_extractor(model, device="cpu")
    for kind, dtype in (("float32", torch.float32), ("fp16", torch.float16)):
        file = exported(model, kind, data, report.scratch)
        ours = load_extractor(file, device=device, tensorrt=tensorrt)
        eager = timm.create_model(resolve_model(model).timm_name, pretrained=True, num_classes=0)
        eager.eval().to(resolve_device(device).type, dtype, memory_format=torch.channels_last)
        for size in batch_size:
            batch = ours.preprocessing([images.image(row % len(images)) for row in range(size)])
            jobs = {"Eager": partial(run_eagerly, eager, batch), "ONNX": partial(ours.run, batch)}
            speeds = {name: size / seconds for name, seconds in race(jobs, rounds).items()}
            cosine = cosines(on_cpu.run(batch), ours.run(batch)).min()
            report.add({"Precision": kind, "Batch": size, **speeds, "Cosine": f"{cosine:.6f}"})
            report.check(f"{kind}, batch {size}", cosine >= 0.999)
