"""A published repository in transformers.js, run by Node, and in transformers."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

import trunkhub
from tests.hub.helpers import edit_config
from trunkhub.cards.evidence import gather
from trunkhub.publishing.transformers_js import transformers_js_files
from trunkhub_export import export, load_extractor

pytestmark = pytest.mark.slow

REPO = "acme/clothes"
SCRIPT = """
import { env, pipeline } from "@huggingface/transformers";

const [folder, image] = process.argv.slice(2);
env.allowRemoteModels = false;
const extractor = await pipeline("image-feature-extraction", folder, { dtype: "fp32" });
console.log(JSON.stringify((await extractor(image)).tolist()));
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("needs Node.js")
    folder = tmp_path_factory.mktemp("node")
    # The install scripts would only add GPU libraries.
    install = [
        "npm",
        "install",
        "--ignore-scripts",
        "--prefix",
        folder,
        "@huggingface/transformers",
    ]
    subprocess.run(install, check=True, capture_output=True)
    (folder / "embed.mjs").write_text(SCRIPT)
    return folder / "embed.mjs"


@pytest.fixture
def picture(tmp_path):
    """A garment, oblong, so that another crop or shape would show."""
    image = trunkhub.open_data("sample").split("test").image(0)
    image.resize((420, 280), Image.Resampling.BICUBIC).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.fixture(scope="module")
def exported(request, tmp_path_factory):
    """A copy of a trained model with an ONNX export, in the crop mode that a test asks for."""
    (entry,) = trunkhub.list_catalog("resnet18.ce_fashion_mnist")
    folder = tmp_path_factory.mktemp("exported") / "model"
    shutil.copytree(entry["weights"], folder, ignore=shutil.ignore_patterns("results"))
    stored = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    edit_config(folder, pretrained_cfg=stored | {"crop_mode": request.param, "crop_pct": 0.8})
    export(folder, folder / "exports" / "model.onnx")
    return folder


@pytest.mark.parametrize("exported", ["center", "squash"], indirect=True)
def test_node_gets_our_embedding(exported, hub, client, script, picture, tmp_path):
    client("push", exported, REPO)
    for name, content in hub.repos[REPO].files.items():
        file = tmp_path / "copy" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)

    command = ["node", script, tmp_path / "copy", picture]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = torch.tensor(json.loads(done.stdout.splitlines()[-1]))
    expected = torch.from_numpy(load_extractor(exported)([picture]))
    assert torch.cosine_similarity(found, expected).item() > 0.999


@pytest.mark.parametrize("exported", ["center"], indirect=True)
def test_transformers_in_python_keeps_timms_preprocessing(exported, client, picture, tmp_path):
    client("push", exported, REPO)
    code = f"""
        import numpy as np, transformers
        from PIL import Image
        processor = transformers.AutoImageProcessor.from_pretrained({REPO!r})
        pixels = processor(Image.open({str(picture)!r})).pixel_values
        np.save({str(tmp_path / "pixels.npy")!r}, pixels)
    """
    outcome = client(code=code)
    assert outcome.code == 0, outcome.err
    expected = trunkhub.create_transform(exported)(picture)[None]
    np.testing.assert_allclose(np.load(tmp_path / "pixels.npy"), expected, atol=1e-6)


@pytest.mark.parametrize("exported", ["center"], indirect=True)
def test_padding_which_the_library_cannot_do_gets_no_files(exported):
    evidence = gather(exported, "model")
    ((path, record),) = evidence.exports.items()
    padding = record.preprocessing.with_crop_mode("border")
    evidence.exports[path] = record.model_copy(update={"preprocessing": padding})
    assert transformers_js_files(evidence) == {}
