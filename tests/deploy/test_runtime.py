"""The small install, made by the Dockerfile's own steps in a fresh environment.

No container engine is used. The image's folders lie in a temporary one, and the service listens on
loopback.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest
import timm

from tests.deploy.conftest import ROOT
from tests.serving.running import uploads, wait_until
from trunkhub.models.config import timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.saving import save_model
from trunkhub_export import embed, export
from trunkhub_serve import build_gallery, gallery_info, predict, search


def instructions(root):
    """Map each instruction of the Dockerfile to its arguments, with its folders under `root`."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    for folder in ("/source", "/opt/trunkhub", "/gallery"):
        text = text.replace(folder, f"{root}{folder}")
    found = {}
    for line in text.splitlines():
        if line and not line.startswith("#"):
            name, arguments = line.split(maxsplit=1)
            found.setdefault(name, []).append(arguments)
    return found


def python_for_everyone():
    """Prefer the system's Python, as this one may lie in a home folder that others cannot read."""
    check = "import ensurepip, sys; assert sys.version_info >= (3, 11)"
    for python in ("/usr/bin/python3", os.path.realpath(sys.executable)):
        if Path(python).exists() and not subprocess.run([python, "-c", check]).returncode:
            return python
    raise AssertionError("no Python can make an environment")


@pytest.fixture(scope="module")
def image(run):
    """The root of what the Dockerfile builds."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        root.chmod(0o755)
        (root / "source").mkdir()
        for line in (ROOT / ".dockerignore").read_text().splitlines():
            if line.startswith("!"):
                run("cp", "-r", ROOT / line[1:], root / "source")
        for command in instructions(root)["RUN"]:
            run("sh", "-c", command.replace("python -m", f"{python_for_everyone()} -m"))
        shutil.rmtree(root / "source")  # which the second stage does not get
        yield root


@pytest.fixture
def trunkhub(image, run):
    return lambda *words, **options: run(image / "opt/trunkhub/bin/trunkhub", *words, **options)


def assert_same(found, expected):
    """Compare JSON, with a tolerance for its numbers."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == pytest.approx(expected, abs=1e-4)


def test_the_dockerfile_passes_hadolint(run):
    assert run(Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile") == ""


def test_the_whole_environment_takes_at_most_250_megabytes(image):
    files = (file for file in (image / "opt/trunkhub").rglob("*") if not file.is_symlink())
    megabytes = sum(file.stat().st_size for file in files if file.is_file()) / 1e6
    print(f"{megabytes:.0f} MB")
    assert megabytes <= 250


def test_it_has_no_torch(image, run):
    failure = run(image / "opt/trunkhub/bin/python", "-c", "import torch", code=1)
    assert "No module named 'torch'" in failure


def test_doctor_finds_no_problem(trunkhub):
    assert json.loads(trunkhub("doctor", "--json"))["problems"] == []


def test_predict_gives_the_full_installs_answers(trunkhub, fitted, wardrobe, tmp_path):
    found = json.loads(trunkhub("predict", fitted.onnx, wardrobe, "--json"))
    assert_same(found, predict(fitted.onnx, wardrobe).to_dict())
    trunkhub("predict", fitted.onnx, wardrobe, "--out", tmp_path / "a.csv")
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 1 + len(found["predictions"])


def test_embed_gives_the_full_installs_answers(trunkhub, fitted, wardrobe, tmp_path):
    for _ in range(2):  # it may replace its own files
        trunkhub("embed", fitted.onnx, wardrobe, "--out", tmp_path / "small.npy")
    expected = np.load(embed(fitted.onnx, wardrobe, tmp_path / "full.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "small.npy"), expected, atol=1e-4)
    assert len(json.loads((tmp_path / "small.rows.json").read_text())["path"]) == len(expected)


def test_a_gallery_gives_the_full_installs_answers(trunkhub, fitted, wardrobe, photos, tmp_path):
    small, full = tmp_path / "small", tmp_path / "full"
    files = sorted(wardrobe.glob("train/*/*"))
    rows = "".join(f"{file},{file.parent.name}\n" for file in files)
    (tmp_path / "photos.csv").write_text("path,label\n" + rows)
    trunkhub("gallery", "build", fitted.onnx, tmp_path / "photos.csv", "--out", small)
    trunkhub("gallery", "add", small, photos[0], "--label", "new")
    trunkhub("gallery", "rename", small, "new", "newer")
    trunkhub("gallery", "remove", small, "--label", "newer")
    build_gallery(fitted.onnx, tmp_path / "photos.csv", full)
    assert_same(json.loads(trunkhub("gallery", "info", small, "--json")), vars(gallery_info(full)))
    found = trunkhub("search", small, photos[0].parent, "--json", "--html", tmp_path / "a.html")
    assert_same(json.loads(found), search(full, photos[0].parent).to_dict())


def test_imagenets_classes_have_their_names_without_timm(trunkhub, photos, tmp_path):
    model = timm.create_model("test_resnet")
    model.fc.bias.data[1] = 1e3
    description = {"model_args": {}, "preprocessing": preprocessing_of(model), "label_names": ()}
    config = timm_config(model, architecture="test_resnet", **description)
    export(save_model(model, tmp_path / "m", config, name="m"), tmp_path / "m.onnx")
    assert "goldfish" in trunkhub("predict", tmp_path / "m.onnx", photos[0], "--top", 1)


def test_what_it_cannot_do_names_what_to_install(trunkhub, fitted, wardrobe, tmp_path):
    for words, remedy in [
        (["fit", wardrobe, "--out", tmp_path / "run"], "'pip install .'"),
        (["export", fitted.run, "--out", tmp_path / "a.onnx"], "'pip install .'"),
        (["predict", fitted.run, wardrobe], "'pip install .'"),
        (["predict", "resnet18.a1_in1k", wardrobe], "'pip install .'"),
        (["gallery", "build", fitted.run, wardrobe, "--out", tmp_path / "g"], "'pip install .'"),
        (["predict", fitted.onnx, wardrobe, "--out", tmp_path / "a.parquet"], "install pyarrow"),
        (["embed", fitted.onnx, wardrobe, "--out", tmp_path / "a.parquet"], "install pyarrow"),
    ]:
        assert remedy in trunkhub(*words, code=2)
    assert not list(tmp_path.iterdir())


def test_the_containers_command_serves_and_its_health_check_tells(image, fitted, photos, run):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    steps = instructions(image)

    def command(text):
        return json.loads(text.replace("0.0.0.0", "127.0.0.1").replace("8000", port))

    build_gallery(fitted.onnx, photos[0].parent, image / "gallery")
    environment = dict(text.replace("$PATH", os.defpath).split("=") for text in steps["ENV"])
    options = {"env": environment | {"TRUNKHUB_API_KEY": "secret"}, "cwd": "/"}
    user, group = map(int, steps["USER"][0].split(":"))
    assert 0 not in (user, group)
    if os.geteuid() == 0 and python_for_everyone() == "/usr/bin/python3":
        options |= {"user": user, "group": group, "extra_groups": []}
    health_check = command(steps["HEALTHCHECK"][0].partition("CMD")[2])

    def is_healthy():
        return subprocess.run(health_check, capture_output=True, **options).returncode == 0

    with subprocess.Popen(
        command(steps["ENTRYPOINT"][0]) + command(steps["CMD"][0]), **options
    ) as service:
        try:
            wait_until(is_healthy, 60)
            answer = httpx.post(
                f"http://127.0.0.1:{port}/search",
                files=uploads(photos[0]),
                headers={"Authorization": "Bearer secret"},
                trust_env=False,
            )
            assert_same(answer.json(), search(image / "gallery", photos[0]).to_dict())
            (image / "gallery/gallery.sqlite").unlink()
            assert not is_healthy()
        finally:
            service.terminate()
    assert service.returncode == 0


def test_it_builds_from_a_git_url(tmp_path, run):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    url = f"git+{ROOT.as_uri()}#subdirectory=serving"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, url)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with zipfile.ZipFile(tmp_path / f"trunkhub_runtime-{version}-py3-none-any.whl") as wheel:
        assert "trunkhub/data/images.py" in wheel.namelist()


def test_its_requirements_have_the_bounds_of_the_whole_products():
    whole, runtime = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "serving")
    )
    allowed = [*whole["dependencies"], *whole["optional-dependencies"]["serve"]]
    assert set(runtime["dependencies"]) <= {text.partition(";")[0] for text in allowed}
