"""The further views that fine-tuning learns from, and how their kind is chosen."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import trunkhub
from trunkhub_train.fitting.activations import run_frozen
from trunkhub_train.fitting.backbone import load_backbone
from trunkhub_train.fitting.folds import Validation, deal_into_folds
from trunkhub_train.fitting.search import search_frozen
from trunkhub_train.fitting.symmetry import Symmetry, find_symmetry, swaps_two_classes
from trunkhub_train.fitting.views import view_of


def write_noise(folder, patterns):
    """Write 40 noisy images of each class, whose pattern is a brightness for each pixel."""
    rng = np.random.default_rng(0)
    for name, pattern in patterns.items():
        (folder / name).mkdir(parents=True)
        for number in range(40):
            pixels = pattern[:, :, None] + rng.uniform(-40, 40, (32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return trunkhub.open_data(folder).images


def write_arrows(folder):
    """Write 80 dark arrows for each direction, at random places on blurred colours."""
    rng = np.random.default_rng(0)
    for name in ("left", "right"):
        (folder / name).mkdir(parents=True)
        for number in range(80):
            colours = rng.integers(60, 200, (8, 8, 3), np.uint8)
            image = Image.fromarray(colours).resize((128, 128))
            x, y = rng.uniform(35, 93, 2)
            draw = ImageDraw.Draw(image)
            draw.line([x - 20, y, x + 20, y], fill="black", width=5)
            draw.polygon([x + 26, y, x + 6, y - 11, x + 6, y + 11], fill="black")
            if name == "left":
                image = ImageOps.mirror(image)
            image.save(folder / name / f"{number}.png")
    return trunkhub.open_data(folder).images


RAMP = np.tile(np.linspace(50, 200, 32), (32, 1))  # bright on the right
SURFACES = {f"grey {level}": np.full((32, 32), level) for level in (50, 90, 160, 200)}
SIDEWAYS = {"right": RAMP, "left": np.fliplr(RAMP)}
UPRIGHT = {"down": RAMP.T, "up": np.flipud(RAMP.T)}


def backbone_for(init, images):
    return load_backbone(init, images, size=None, crop_mode="squash", device="cpu")


def symmetry_of(images, init):
    backbone = backbone_for(init, images)
    labels = images.labels.astype(np.int64)
    rows = np.arange(len(images))
    validation = Validation(labels, rows, rows, deal_into_folds(labels, rows), rows, "both")
    choice = search_frozen({backbone: run_frozen(backbone, images, keep_trunk=False)}, validation)
    return find_symmetry(choice.winner, images, validation)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (SURFACES, Symmetry.BOTH_WAYS),
        ({"down": RAMP.T, "steep": 50 + (RAMP.T - 50) ** 2 / 150}, Symmetry.LEFT_RIGHT),
        (UPRIGHT, Symmetry.LEFT_RIGHT),
        (SURFACES | UPRIGHT, Symmetry.LEFT_RIGHT),
        (SIDEWAYS, Symmetry.NONE),
        (SURFACES | SIDEWAYS, Symmetry.NONE),
    ],
    ids=[
        "surfaces",
        "images with a top",
        "up and down",
        "up and down among surfaces",
        "left and right",
        "left and right among surfaces",
    ],
)
def test_only_mirrors_that_keep_the_labels_are_allowed(model_folder, tmp_path, patterns, expected):
    images = write_noise(tmp_path / "photos", patterns)
    assert symmetry_of(images, model_folder) is expected


@pytest.mark.parametrize(
    ("answers", "swaps"),
    [
        ([0, 0, 1, 1, 2, 2], False),
        ([2, 2, 1, 1, 0, 0], True),
        ([1, 1, 1, 1, 1, 1], False),
        ([1, 0, 0, 0, 2, 2], False),
        ([1, 1, 2, 2, 0, 0], False),
    ],
    ids=["all right", "a pair", "one way", "only half", "a circle"],
)
def test_a_swap_goes_both_ways_for_most_images(answers, swaps):
    assert swaps_two_classes(np.array([0, 0, 1, 1, 2, 2]), np.array(answers)) == swaps


def test_the_mirrored_views_match_pillows_flips(model_folder, tmp_path):
    images = write_noise(tmp_path / "photos", UPRIGHT)
    backbone = backbone_for(model_folder, images)
    photo = images.image(3)
    mirrors = [ImageOps.flip(photo), ImageOps.mirror(photo), photo.rotate(180)]
    for number, mirror in enumerate(mirrors, start=1):
        view = view_of(backbone, images, np.array([3]), Symmetry.BOTH_WAYS, number=number, seed=0)
        ((rows, pixels),) = view
        assert rows.tolist() == [3]
        torch.testing.assert_close(pixels, torch.from_numpy(backbone.preprocessing([mirror])))


@pytest.mark.parametrize(
    ("symmetry", "mirrors"), [(Symmetry.NONE, False), (Symmetry.LEFT_RIGHT, True)]
)
def test_crops_are_mirrored_only_where_that_is_allowed(model_folder, tmp_path, symmetry, mirrors):
    images = write_noise(tmp_path / "photos", SIDEWAYS)
    backbone = backbone_for(model_folder, images)
    rows = np.flatnonzero(images.labels == images.classes.index("right"))
    view = view_of(backbone, images, rows, symmetry, number=1, seed=0)
    left_half, right_half = torch.cat([pixels for _, pixels in view]).chunk(2, dim=3)
    is_bright_on_the_left = left_half.mean((1, 2, 3)) > right_half.mean((1, 2, 3))
    assert is_bright_on_the_left.any() == mirrors


@pytest.mark.slow
def test_dinov2_learns_no_mirror_image_of_an_arrow(tmp_path):
    images = write_arrows(tmp_path / "photos")
    assert symmetry_of(images, "facebook/dinov2-small") is Symmetry.NONE
