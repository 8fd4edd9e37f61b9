"""The Python in the pages on export and embed runs as it is written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image

from tests.export.reference import assert_close, in_timm

DOCS = Path(__file__).parents[2] / "docs"
ONLY_THREE_PACKAGES = """
import sys
class Guard:
    def find_spec(self, name, *rest):
        if name.partition(".")[0] not in {"onnxruntime", "numpy", "PIL", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Guard())
"""


def snippet(page, number=0):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[number]


@pytest.fixture(autouse=True)
def _files_that_the_pages_name(tmp_path, monkeypatch, onnx_file, photos):
    monkeypatch.chdir(tmp_path)
    shutil.copy(onnx_file, "model.onnx")
    Image.open(photos[0]).save("photo.jpg")


@pytest.mark.parametrize("file", ["onnx_file", "raw_onnx_file"])
@pytest.mark.slow
def test_the_standalone_snippet_matches_timm(request, resnet, photos, file):
    shutil.copy(request.getfixturevalue(file), "model.onnx")
    driver = "np.save('found.npy', [embed(path) for path in sys.argv[1:]])"
    script = ONLY_THREE_PACKAGES + snippet("export-standalone.md") + driver
    subprocess.run([sys.executable, "-c", script, *photos], check=True)
    assert_close(np.load("found.npy"), in_timm(resnet, photos, num_classes=0), 5e-3)


def test_the_extractor_example():
    exec(snippet("export.md", 1), names := {})
    assert names["logits"].shape == (2, 4)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("input_size", [(3, 48, 48), (3, 32, 56)])
def test_the_standalone_snippet_resizes_as_timm_does(crop_mode, input_size, photos):
    exec(snippet("export-standalone.md"), names := {})
    cfg = names["info"]["preprocessing"] | {"crop_mode": crop_mode, "input_size": input_size}
    cfg["crop_pct"] = 0.875
    transform = timm.data.create_transform(**cfg, use_prefetcher=True)
    for photo in photos:
        image = Image.open(photo).convert("RGB")
        found = np.asarray(names["resize"](image, cfg)).transpose(2, 0, 1)
        np.testing.assert_array_equal(found, transform(image))


def test_the_export_example(model_folder):
    Path("runs/small").mkdir(parents=True)
    model_folder.rename("runs/small/model")
    exec(snippet("export.md"), names := {})
    assert names["result"].metrics["cosine_min"] > 0.9999
