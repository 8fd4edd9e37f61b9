"""Run the documented snippet in a new environment with only ONNX Runtime, NumPy and Pillow.

    python benchmarks/export_standalone.py FOLDER_OF_JPEGS

Targets, against plain timm on each file: cosine above 0.9999, and 0.999 with --preprocess.
"""

import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import timm
import torch
from export_common import exported, parser, verdict
from PIL import Image

from trunkhub_export.running.similarity import cosines

PAGE = Path(__file__).parents[1] / "docs" / "export-standalone.md"
DRIVER = """
import importlib.util, sys
assert not any(map(importlib.util.find_spec, ["torch", "trunkhub", "onnx"]))
np.save("found.npy", np.stack([embed(path) for path in sys.argv[1:]]))
"""


def new_environment(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    subprocess.run(
        [python, "-m", "pip", "-q", "install", "onnxruntime", "numpy", "pillow"], check=True
    )
    return python


def run_snippet(python: Path, model: Path, photos: list[Path]) -> np.ndarray:
    snippet = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "model.onnx").symlink_to(model.resolve())
        Path(scratch, "photo.jpg").symlink_to(photos[0])
        subprocess.run([python, "-I", "-c", snippet + DRIVER, *photos], cwd=scratch, check=True)
        return np.load(Path(scratch, "found.npy"))


@torch.inference_mode()
def in_timm(name: str, photos: list[Path]) -> np.ndarray:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.cat([model(transform(Image.open(p).convert("RGB"))[None]) for p in photos]).numpy()


if __name__ == "__main__":
    arguments = parser(__doc__, "a folder of photographs").parse_args()
    files = sorted(Path(arguments.data).resolve().rglob("*"))
    jpegs = [file for file in files if file.suffix.lower() in (".jpg", ".jpeg")][:100]
    with tempfile.TemporaryDirectory() as home:
        bare = new_environment(Path(home))
        for model_name in arguments.models:
            expected = in_timm(model_name, jpegs)
            for kind, floor in (("float32", 0.9999), ("preprocess", 0.999)):
                file = exported(model_name, arguments.work, kind, "sample")
                worst = cosines(expected, run_snippet(bare, file, jpegs)).min()
                print(f"{model_name} {kind}: worst cosine {worst:.7f}: {verdict(worst > floor)}")
