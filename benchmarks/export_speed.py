"""Time ONNX exports on the CPU against eager PyTorch and against timm's own ONNX export.

    python benchmarks/export_speed.py DATA

Targets: float32 at 1.3x eager and no slower than timm's export; int8 at 2.2x eager.
timm's export is timed twice, which shows how large a difference is only noise.
"""

import copy
from functools import partial
from pathlib import Path

import onnxruntime
import timm
import torch
from export_common import exported, parser, race, verdict
from timm.utils.onnx import onnx_export

import trunkhub
from trunkhub_export import load_extractor


def timm_session(name: str, work: Path) -> onnxruntime.InferenceSession:
    """Export and load a model as timm's `onnx_export.py` and `onnx_validate.py` do."""
    path = work / f"{Path(name).name}-timm.onnx"
    if not path.exists():
        model = timm.create_model(name, pretrained=True, num_classes=0, exportable=True)
        onnx_export(model, str(path), batch_size=1)
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])


@torch.no_grad()
def compare(name: str, data: str, work: Path, rounds: int) -> None:
    ours = {
        kind: load_extractor(exported(name, work, kind, data), device="cpu")
        for kind in ("float32", "int8")
    }
    theirs, control = timm_session(name, work), timm_session(name, work)
    eager = timm.create_model(name, pretrained=True, num_classes=0).eval()
    last = copy.deepcopy(eager).to(memory_format=torch.channels_last)
    images = trunkhub.open_data(data).images
    for size in (1, 16) if rounds else ():
        batch = ours["float32"].preprocessing([images.image(i) for i in range(size)])
        tensor = torch.from_numpy(batch)
        runners = {
            "eager": partial(torch.inference_mode()(eager), tensor),
            "eager, channels last": partial(
                torch.inference_mode()(last), tensor.to(memory_format=torch.channels_last)
            ),
            "timm's ONNX": partial(theirs.run, None, {"input0": batch}),
            "timm's ONNX again": partial(control.run, None, {"input0": batch}),
            **{kind: partial(extractor.run, batch) for kind, extractor in ours.items()},
        }
        seconds = race(runners, rounds, calls=max(1, 6 // size))
        print(f"\n{name}, batch {size}")
        for runner, spent in seconds.items():
            ratio = seconds["eager"] / spent
            print(f"  {runner:<22}{1000 * spent / size:7.1f} ms an image{ratio:7.2f}x")
        over_eager, over_timm = (
            seconds[peer] / seconds["float32"] for peer in ("eager", "timm's ONNX")
        )
        print(
            f"  float32 at 1.3x eager: {verdict(over_eager >= 1.3)}; "
            f"at {over_timm:.3f}x timm's export: {verdict(over_timm >= 1)}; "
            f"int8 at 2.2x eager: {verdict(seconds['eager'] / seconds['int8'] >= 2.2)}"
        )


if __name__ == "__main__":
    options = parser(__doc__, "images to calibrate int8 on and to time with")
    options.add_argument("--rounds", type=int, default=9, help="0 only makes the exports")
    arguments = options.parse_args()
    for model in arguments.models:
        compare(model, arguments.data, arguments.work, arguments.rounds)
