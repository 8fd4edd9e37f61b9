"""Models and data for the protocols. The models are shared, so their results go to the cache."""

import shutil

import numpy as np
import pytest
import timm
import torch

import trunkhub
from trunkhub.formats.model_folder import Provenance, weights_hash, write_model
from trunkhub_export import export, load_extractor

CLOTHES = ["bag", "dress", "sneaker", "trouser"]


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Write a small random ResNet with the given head."""

    def make(labels=CLOTHES, *, num_classes=None, seed=0, name="tiny", **provenance):
        torch.manual_seed(seed)
        outputs = len(labels) if num_classes is None else num_classes
        model_args = {"channels": [8, 8, 16, 24], "layers": [1, 1, 1, 1], "zero_init_last": False}
        state = timm.create_model("resnet18", num_classes=outputs, **model_args).state_dict()
        config = {
            "architecture": "resnet18",
            "num_classes": outputs,
            "model_args": model_args,
            **({"label_names": labels} if labels else {}),
            "pretrained_cfg": {
                "input_size": [3, 32, 32],
                "interpolation": "bicubic",
                "crop_pct": 0.9,
                "num_classes": outputs,
                "first_conv": "conv1",
                "classifier": "fc",
            },
        }
        folder = tmp_path_factory.mktemp("model") / "model"
        record = Provenance(name=name, weights_hash=weights_hash(state), **provenance)
        write_model(folder, state, config, record)
        return folder

    return make


@pytest.fixture(scope="session")
def extractor(make_model):
    loaded = load_extractor(make_model())
    loaded.folder = None
    return loaded


@pytest.fixture(scope="session")
def exported(make_model, tmp_path_factory):
    """The ONNX file of `extractor`'s weights."""
    path = tmp_path_factory.mktemp("export") / "tiny.onnx"
    export(make_model(), path)
    return path


@pytest.fixture(scope="session")
def arrays(extractor, clothes):
    """Each split's features and labels, computed without the cache."""
    splits = trunkhub.open_data(clothes).splits
    return {
        name: (extractor([images.read(i) for i in range(len(images))]), images.labels)
        for name, images in splits.items()
    }


@pytest.fixture
def own_clothes(clothes, tmp_path):
    """A copy of `clothes` that a test may change."""
    return shutil.copytree(clothes, tmp_path / "clothes")


@pytest.fixture
def computed(extractor, monkeypatch):
    """The size of every batch that `extractor` computes."""
    sizes = []
    run = extractor.run
    monkeypatch.setattr(extractor, "run", lambda batch: sizes.append(len(batch)) or run(batch))
    return sizes


@pytest.fixture(scope="session")
def blobs():
    """Draw overlapping classes with a decaying spectrum and a large mean, like pooled features."""

    def draw(count, width, classes, seed=0, spread=1.0):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.arange(count) % classes)
        points = rng.normal(size=(classes, width))[labels] + spread * rng.normal(
            size=(count, width)
        )
        mixing = rng.normal(size=(width, width)) / np.arange(1, width + 1)[:, None] ** 0.5
        return (points @ mixing / 2 + 3).astype(np.float32), labels

    return draw
