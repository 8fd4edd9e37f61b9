"""Fixtures for every layer: a private cache, real images, a model folder and the CLI."""

import gc
import logging
import os
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings

import trunkhub
from trunkhub.core.console import log
from trunkhub_cli.app import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--standin", action="store_true", help="run the GPU tests, on a stand-in")


def pytest_configure(config):
    if config.option.standin and not config.option.markexpr:
        config.option.markexpr = "gpu or standin"
    if getattr(config.option, "numprocesses", None):  # the workers inherit it, and take a core each
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would walk through all that torch imports


def pytest_runtest_setup(item):
    import torch

    if not item.config.option.standin:
        if item.get_closest_marker("standin"):
            pytest.skip("needs --standin")
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            pytest.skip("needs a CUDA device, or --standin")
    elif not torch.backends.cuda.is_built():
        pytest.skip("the stand-in needs a CUDA build of torch")
    elif real := item.get_closest_marker("real_gpu"):
        pytest.skip(f"the stand-in cannot show {real.args[0]}")


@pytest.fixture(autouse=True)
def standin(request):
    """The stand-in GPU, under `--standin`. Wider fixtures are made before it, on the CPU."""
    if not request.config.option.standin:
        yield None
        return
    from tests.standin.device import torch_gpu
    from tests.standin.runtime import gpu_providers

    with torch_gpu() as gpu, gpu_providers():
        yield gpu


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRUNKHUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TRUNKHUB_OFFLINE", "1")  # no test may download a data set by its name
        patch.delenv("TRUNKHUB_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def _isolation(tmp_path_factory, monkeypatch):
    """Give each test an empty cache, and a log that `caplog` sees."""
    monkeypatch.setenv("TRUNKHUB_CACHE", str(tmp_path_factory.mktemp("cache")))
    log.handlers.clear()
    log.setLevel(logging.INFO)
    log.propagate = True


@pytest.fixture(scope="session")
def clothes(tmp_path_factory):
    """Real images in class folders: 4 classes with 24 training and 8 test images each."""
    root = tmp_path_factory.mktemp("data") / "clothes"
    sample = trunkhub.open_data("sample")
    for split, count in (("train", 24), ("test", 8)):
        images = sample.split(split)
        for label, name in ((8, "bag"), (3, "dress"), (7, "sneaker"), (1, "trouser")):
            (root / split / name).mkdir(parents=True)
            for index in np.flatnonzero(images.labels == label)[:count]:
                (root / split / name / f"{index}.png").write_bytes(images.read(index))
    return root


@pytest.fixture(scope="session")
def wardrobe(tmp_path_factory):
    """Like `clothes`, but 7 classes with 14 training and 4 test images each."""
    root = tmp_path_factory.mktemp("data") / "wardrobe"
    sample = trunkhub.open_data("sample")
    names = {9: "boot", 8: "bag", 4: "coat", 3: "dress", 5: "sandal", 7: "sneaker", 1: "trouser"}
    for split, count in (("train", 14), ("test", 4)):
        images = sample.split(split)
        for label, name in names.items():
            (root / split / name).mkdir(parents=True)
            for index in np.flatnonzero(images.labels == label)[:count]:
                (root / split / name / f"{index}.png").write_bytes(images.read(index))
    return root


@pytest.fixture(scope="session")
def fitted(wardrobe, tmp_path_factory):
    """What `fit` makes of `wardrobe` without fine-tuning. Tests that write to it take a copy."""
    from trunkhub_train import fit

    root = tmp_path_factory.mktemp("fitted")
    start = write_toy_transformer(root / "start")
    trunkhub.write_card(start, license="mit")
    return fit(wardrobe, root / "run", init=start, time=0, favour="known")


@pytest.fixture
def model_folder(tmp_path):
    return write_toy_model(tmp_path / "model")


def write_toy_model(folder):
    """A small untrained ResNet for 32 px images, with a head for the classes of `clothes`."""
    import timm
    import torch

    from trunkhub.formats.model_folder import Provenance, weights_hash, write_model

    torch.manual_seed(0)
    model_args = {"channels": [16, 16, 32, 32], "layers": [1, 1, 1, 1], "zero_init_last": False}
    state = timm.create_model("resnet18", num_classes=4, **model_args).state_dict()
    config = {
        "architecture": "resnet18",
        "num_classes": 4,
        "num_features": 32,
        "model_args": model_args,
        "label_names": ["bag", "dress", "sneaker", "trouser"],
        "pretrained_cfg": {
            "input_size": [3, 32, 32],
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "crop_mode": "center",
            "mean": [0.485, 0.456, 0.406],
            "std": [0.229, 0.224, 0.225],
            "num_classes": 4,
            "first_conv": "conv1",
            "classifier": "fc",
        },
    }
    provenance = Provenance(
        name="resnet18.ce_clothes", weights_hash=weights_hash(state), method="ce"
    )
    write_model(folder, state, config, provenance)
    return folder


def write_toy_transformer(folder):
    """A small untrained ViT for 32 px images, without a head."""
    import timm
    import torch

    from trunkhub.models.config import timm_config
    from trunkhub.models.features import preprocessing_of
    from trunkhub.models.saving import save_model

    torch.manual_seed(0)
    model_args = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0, **model_args)
    torch.nn.init.normal_(model.cls_token)  # as distinct from the patches as a trained one is
    whole = {"input_size": (3, 32, 32), "crop_pct": 1.0}
    config = timm_config(
        model,
        architecture="vit_tiny_patch16_224",
        model_args=model_args,
        preprocessing=preprocessing_of(model).model_copy(update=whole),
        label_names=None,
    )
    return save_model(model, folder, config, name="vit_tiny_patch16_224.toy")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("needs Chromium on the path")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    with browser.new_context() as context:
        yield context.new_page()


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Run `trunkhub ARGS` in this process."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capfd.readouterr())

    return run
