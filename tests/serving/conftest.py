import shutil

import pytest

from trunkhub_serve import build_gallery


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
