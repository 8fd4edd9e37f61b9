"""Time ONNX exports on a GPU, in float32 and fp16, against eager PyTorch at the same precision.

    python benchmarks/export_gpu.py DATA [--tensorrt]

Every runner goes from an array on the host to an array on the host. Eager PyTorch keeps its own
defaults, which allow TF32 convolutions; the float32 export does not use TF32.
"""

import argparse
from functools import partial

import numpy as np
import timm
import torch
from export_common import exported, parser, race

import trunkhub
from trunkhub.core.hardware import resolve_device
from trunkhub_export import load_extractor
from trunkhub_export.running.similarity import cosines


@torch.inference_mode()
def eager(model: torch.nn.Module, batch: np.ndarray) -> np.ndarray:
    weight = next(model.parameters())
    images = torch.from_numpy(batch).to(weight.device)
    return model(images.to(weight.dtype, memory_format=torch.channels_last)).float().cpu().numpy()


def compare(name: str, arguments: argparse.Namespace) -> None:
    images, device = (
        trunkhub.open_data(arguments.data).images,
        resolve_device(arguments.device).type,
    )
    reference = load_extractor(name, device="cpu")
    for kind, dtype in (("float32", torch.float32), ("fp16", torch.float16)):
        file = exported(name, arguments.work, kind, arguments.data)
        ours = load_extractor(file, device=device, tensorrt=arguments.tensorrt)
        model = timm.create_model(name, pretrained=True, num_classes=0).eval()
        model.to(device, dtype, memory_format=torch.channels_last)
        for size in arguments.batch_sizes:
            batch = ours.preprocessing([images.image(i % len(images)) for i in range(size)])
            runners = {"eager": partial(eager, model, batch), "onnx": partial(ours.run, batch)}
            seconds = race(runners, arguments.rounds, calls=5)
            print(
                f"{name} {kind}, batch {size}: eager {size / seconds['eager']:.0f} images/s, "
                f"{ours.provider} {size / seconds['onnx']:.0f} "
                f"({seconds['eager'] / seconds['onnx']:.2f}x), "
                f"worst cosine {cosines(reference.run(batch), ours.run(batch)).min():.6f}"
            )


if __name__ == "__main__":
    options = parser(__doc__, "images to check on and to time with")
    options.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options.add_argument("--tensorrt", action="store_true")
    options.add_argument("--batch-sizes", type=int, nargs="+", default=(1, 16, 128))
    options.add_argument("--rounds", type=int, default=9)
    parsed = options.parse_args()
    for model_name in parsed.models:
        compare(model_name, parsed)
