"""These tests install packages, and so need a network. `make test-deploy` runs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from tests.hub.helpers import edit_config
from trunkhub_export import export

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run():
    """Run a command that cannot see this checkout's Python source, and return what it printed."""

    def run(*command, code=0, **options):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        options = {"env": environment, "capture_output": True, "text": True} | options
        done = subprocess.run([str(word) for word in command], **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    return run


@pytest.fixture(scope="session")
def photos(wardrobe, tmp_path_factory):
    """Photos as they come: of several sizes and formats, turned by EXIF, and transparent."""
    folder = tmp_path_factory.mktemp("photos")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for number, file in enumerate(sorted(wardrobe.glob("test/*/*"))[::4]):
        grey = Image.open(file).convert("L")
        colour = Image.merge("RGB", [grey, grey.point(lambda level: 0.8 * level), grey])
        colour = colour.resize((120 + 31 * number, 150))
        grey.save(folder / f"{number}-grey.png")
        colour.rotate(90, expand=True).save(folder / f"{number}-turned.jpg", exif=turned)
        colour.putalpha(
            Image.linear_gradient("L").resize(colour.size).point(lambda v: 128 + v // 2)
        )
        colour.save(folder / f"{number}-clear.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def web_models(fitted, wardrobe, tmp_path_factory):
    """The export that the manual gives for other languages, in float32 and in int8.

    The float32 one has a decision rule, which raises an alarm for bags and coats early.
    """
    with_rule = shutil.copytree(fitted.model, tmp_path_factory.mktemp("rule") / "model")
    rule = {"goal": "a test", "alarm_classes": [0, 2], "alarm_from": 0.1, "sure_from": 0.5}
    edit_config(with_rule, {"decision": rule})
    files = {}
    for precision, model in (("float32", with_rule), ("int8", fitted.model)):
        files[precision] = tmp_path_factory.mktemp(precision) / "model.onnx"
        options = {"preprocess": True, "scores": True, "sidecar": True, "data": wardrobe}
        if precision == "int8":  # how well a toy model quantises does not matter here
            options |= {"int8": True, "min_cosine": 0.5, "min_agreement": 0}
        export(model, files[precision], **options)
    return files
