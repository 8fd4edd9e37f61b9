"""The demo, as a user gets it: from a wheel, in a folder outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

WITH_PLAIN_TIMM = """
import io, sys
import pyarrow.parquet as pq, timm, torch
from PIL import Image

rows = pq.read_table("site/trunkhub/data/sample/test.parquet").to_pylist()
for method in ("supdcl", "cdl"):
    model = timm.create_model(f"local-dir:trunkhub-demo/{method}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB") for row in rows]
    with torch.no_grad():
        predicted = model(torch.stack([transform(image) for image in images])).argmax(dim=1)
    print(100 * sum(p == row["label"] for p, row in zip(predicted.tolist(), rows)) / len(rows))
assert not any(name.startswith("trunkhub") for name in sys.modules)
"""


def test_the_wheel_runs_the_demo_offline_and_plain_timm_reaches_80(tmp_path):
    def python(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", Path(__file__).parents[1])
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    tops = {path.name for path in (tmp_path / "site").iterdir() if path.suffix != ".dist-info"}
    assert tops == {
        "trunkhub",
        *(f"trunkhub_{n}" for n in ("cli", "eval", "export", "serve", "train")),
    }

    installed = {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}
    assert str(tmp_path) in python("-c", "import trunkhub; print(trunkhub.__file__)", **installed)
    python(
        "-c",
        "import trunkhub; trunkhub.create_model('resnet18.ce_fashion_mnist', True)",
        **installed,
    )
    printed = python("-m", "trunkhub_cli", "demo", **installed)
    for top1 in map(float, python("-c", WITH_PLAIN_TIMM).split()):
        assert top1 >= 80
        assert f"{top1:.1f} (" in printed
    assert "fit photos" in printed
    assert "linear" in (tmp_path / "trunkhub-demo/supdcl/model/README.md").read_text().lower()
