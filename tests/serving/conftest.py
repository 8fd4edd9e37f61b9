import shutil
from pathlib import Path

import pytest

from tests.serving.helpers import noise
from trunkhub_serve import build_gallery

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="session")
def built(fitted, wardrobe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gallery") / "shop"
    build_gallery(fitted.onnx, f"{wardrobe}::classes=0:5", folder, split="train")
    return folder


@pytest.fixture
def gallery(built, tmp_path):
    """A copy, alone in another place, of 14 images each of bag, boot, coat, dress and sandal."""
    return shutil.copytree(built, tmp_path / "shop")


@pytest.fixture(scope="session")
def queries(wardrobe):
    return sorted(wardrobe.glob("test/*/*"))


@pytest.fixture(scope="session")
def plain_onnx(tmp_path_factory):
    """A model without a threshold of its own, and not the one of `gallery`."""
    stored = STORED / "release-0.1/run/model/exports/model.onnx"
    return shutil.copy(stored, tmp_path_factory.mktemp("plain"))


@pytest.fixture
def photos(tmp_path):
    noise(tmp_path / "photos/cat", 3, seed=1)
    noise(tmp_path / "photos/dog", 3, seed=2)
    return tmp_path / "photos"


@pytest.fixture
def pets(plain_onnx, photos, tmp_path):
    """A gallery of `photos`."""
    build_gallery(plain_onnx, photos, tmp_path / "pets")
    return tmp_path / "pets"


@pytest.fixture
def clothing(tmp_path):
    """A gallery of format 1, with 12 images in 3 classes, and another model than that of `pets`."""
    return shutil.copytree(STORED / "fit-1/gallery", tmp_path / "clothing")
