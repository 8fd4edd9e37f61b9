"""The Python in the pages on export and embed runs as it is written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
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


def snippet(page):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return code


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
    exec(snippet("export-runtime.md"), names := {})
    assert names["logits"].shape == (2, 4)


def test_the_embed_example():
    exec(snippet("embed.md"), names := {})
    np.testing.assert_allclose(np.linalg.norm(names["vectors"], axis=1), np.ones(1000), rtol=1e-5)


def test_the_export_example(model_folder):
    Path("run").mkdir()
    model_folder.rename("run/model")
    exec(snippet("export.md"), names := {})
    assert names["result"].metrics["cosine_min"] > 0.9999
