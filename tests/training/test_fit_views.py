"""The further views that fine-tuning learns from."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import trunkhub
from trunkhub_train.fitting.activations import run_frozen
from trunkhub_train.fitting.backbone import load_backbone
from trunkhub_train.fitting.tuner import Tuner
from trunkhub_train.fitting.views import mirrored_view


def write_noise(folder, patterns):
    """Write 40 noisy images of each class, whose pattern is the brightness of each row."""
    rng = np.random.default_rng(0)
    for name, pattern in patterns.items():
        (folder / name).mkdir(parents=True)
        for number in range(40):
            pixels = pattern[:, None, None] + rng.uniform(-40, 40, (32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return trunkhub.open_data(folder).images


SURFACES = {"dark": np.full(32, 60), "light": np.full(32, 190)}
RAMPS = {"down": np.linspace(50, 200, 32), "up": np.linspace(200, 50, 32)}


def backbone_for(folder, images):
    return load_backbone(folder, images, size=None, crop_mode="squash", device="cpu")


@pytest.mark.parametrize(
    ("patterns", "is_mirrored"),
    [(SURFACES, True), (RAMPS, False)],
    ids=["surfaces", "classes that are each other's mirror image"],
)
def test_only_images_without_a_top_are_mirrored(
    model_folder, tmp_path, caplog, patterns, is_mirrored
):
    images = write_noise(tmp_path / "photos", patterns)
    backbone = backbone_for(model_folder, images)
    frozen = run_frozen(backbone, images, keep_trunk=True)
    with caplog.at_level("INFO", "trunkhub"):
        Tuner(backbone, images, frozen, images.labels).add_views(np.arange(len(images)), 4)
    assert ("mirror images are learnt" in caplog.text) == is_mirrored


def test_the_mirrored_views_match_pillows_flips(model_folder, tmp_path):
    images = write_noise(tmp_path / "photos", RAMPS)
    backbone = backbone_for(model_folder, images)
    photo = images.image(3)
    mirrors = [ImageOps.flip(photo), ImageOps.mirror(photo), photo.rotate(180)]
    for number, mirror in enumerate(mirrors, start=1):
        ((rows, pixels),) = mirrored_view(backbone, images, np.array([3]), number)
        assert rows.tolist() == [3]
        torch.testing.assert_close(pixels, torch.from_numpy(backbone.preprocessing([mirror])))
