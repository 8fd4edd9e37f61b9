"""Copies and repeated shots form groups, and no drawn split divides one."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tests.data.making import encoded, scene, write
from trunkhub import open_data
from trunkhub.data import check_data, hold_out
from trunkhub.data.grouping.groups import object_numbers, with_groups
from trunkhub.data.grouping.links import Closeness, close_pairs, join_links
from trunkhub.data.splits import extend_hold_out

REPEATS = {
    "re-encoded": lambda image: Image.open(io.BytesIO(encoded(image, "JPEG"))),
    "smaller": lambda image: image.resize((48, 36)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "shifted": lambda image: image.crop((1, 1, 96, 72)),
}


def picture(seed):
    return Image.fromarray(scene(96, 72, seed))


def write_objects(root, repeat=None, count=30):
    """Object N is the files N.png and, if it is repeated, N + 1000."""
    files = {f"c{n % 3}/{n}.png": encoded(picture(n)) for n in range(count)}
    if repeat:
        files |= {f"c{n % 3}/{n + 1000}.png": encoded(repeat(picture(n))) for n in range(count)}
    return write(root, files)


def objects_in(images):
    return [int(path.rpartition("/")[2].partition(".")[0]) % 1000 for path in images.paths()]


def partition(numbers):
    return {tuple(np.flatnonzero(np.equal(numbers, each))) for each in numbers}


@pytest.mark.parametrize("kind", REPEATS)
def test_the_groups_are_the_objects(kind, tmp_path):
    images = with_groups(open_data(write_objects(tmp_path, REPEATS[kind])).images)
    assert partition(object_numbers(images)) == partition(objects_in(images))


def test_different_pictures_form_no_group(tmp_path):
    assert (with_groups(open_data(write_objects(tmp_path)).images).groups == -1).all()


def test_parts_under_a_fixed_camera_form_no_group(tmp_path):
    """Two products, whose faulty parts differ from the good ones by a speck."""
    rng = np.random.default_rng(0)
    files = {}
    for number in range(80):
        pixels = scene(96, 72, number % 2) + rng.normal(0, 3, (72, 96, 3))
        row, column = rng.integers(10, 60, 2)
        is_faulty = number >= 50
        pixels[row : row + 2, column : column + 2] -= 40 * is_faulty
        files[f"{is_faulty}/{number}.png"] = encoded(pixels.clip(0, 255).astype(np.uint8))
    assert (with_groups(open_data(write(tmp_path, files)).images).groups == -1).all()


def test_a_long_burst_is_one_group(tmp_path):
    rng = np.random.default_rng(0)
    files = {}
    for number in range(4):
        for frame in range(30):
            pixels = (scene(96, 72, number) + rng.normal(0, 2, (72, 96, 3))).clip(0, 255)
            files[f"c{number % 2}/{1000 * frame + number}.png"] = encoded(pixels.astype(np.uint8))
    images = with_groups(open_data(write(tmp_path, files)).images)
    assert partition(object_numbers(images)) == partition(objects_in(images))


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["clip1_frame_001", "clip1_frame_090", "clip2_frame_001"], [2, 1]),
        (["7", "7 - Copy", "7 - Copy (2)", "8"], [3, 1]),
        ([f"a_jpg.rf.{'0' * 32}", f"a_jpg.rf.{'f' * 32}", f"b_jpg.rf.{'0' * 32}"], [2, 1]),
        (["cat_frame_1", "cat_frame_2", "cat_frame_3"], [1, 1, 1]),
        (["cat (1)", "cat (2)", "other"], [1, 1, 1]),
    ],
    ids=["frames", "copies", "Roboflow", "the class's name", "numbered by Windows"],
)
def test_file_names_are_evidence(names, sizes, tmp_path):
    files = {f"cat/{name}.png": encoded(picture(seed)) for seed, name in enumerate(names)}
    images = open_data(write(tmp_path, files | {"dog/1.png": encoded(picture(99))})).images
    numbers = object_numbers(with_groups(images))[images.labels == 0]
    assert sorted(map(len, partition(numbers)), reverse=True) == sizes


def test_a_drawn_test_split_holds_other_objects(tmp_path):
    data = open_data(write_objects(tmp_path, REPEATS["darker"]))
    assert not set(objects_in(data.split("train"))) & set(objects_in(data.split("test")))


def test_a_validation_split_of_a_stated_training_split_holds_other_objects(tmp_path):
    write_objects(tmp_path / "train", REPEATS["mirrored"])
    write(tmp_path / "test", {"c0/500.png": encoded(picture(500))})
    train = open_data(tmp_path).split("train")
    held = hold_out(train, "val")
    assert not set(objects_in(train.subset(held))) & set(objects_in(train.subset(~held)))


def test_a_duplicated_folder_keeps_a_fifth_of_its_pictures_for_testing(tmp_path):
    for file in list(write_objects(tmp_path).glob("*/*")):
        shutil.copy(file, file.with_stem(str(int(file.stem) + 1000)))
    assert len(set(open_data(tmp_path).split("test").digests())) == 6


def test_group_none_makes_every_image_an_object(tmp_path):
    data = open_data(f"{write_objects(tmp_path, REPEATS['darker'])}::group=none")
    assert set(objects_in(data.split("train"))) & set(objects_in(data.split("test")))


def test_data_check_lists_the_groups(tmp_path):
    report = check_data(write_objects(tmp_path, REPEATS["mirrored"]))
    assert [len(group) for group in report.groups] == [2] * 30
    assert "Groups that show one object (60 images): 30" in str(report)


def test_trees_find_the_pairs_in_a_set_too_large_for_all_comparisons():
    rng = np.random.default_rng(0)
    descriptors = rng.normal(size=(2000, 32)).repeat(2, axis=0) + rng.normal(0, 0.05, (4000, 32))
    groups = join_links(
        4000, close_pairs(descriptors, np.zeros(4000, np.int64), Closeness(0.2, 0.2))
    )
    assert np.mean((groups[::2] == groups[1::2]) & (groups[::2] >= 0)) > 0.99
    assert np.bincount(groups[groups >= 0]).max() == 2


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_joined_links_are_scipys_components(pairs):
    links = np.array(pairs, np.int64).reshape(-1, 2).T
    expected = connected_components(coo_array((np.ones(len(pairs)), links), (30, 30)))[1]
    groups = join_links(30, links)
    assert partition(np.where(groups < 0, np.arange(30), groups)) == partition(expected)


@pytest.fixture(scope="module")
def sample():
    return open_data("sample").split("test").subset(np.arange(120))


@given(seed=st.integers(0, 2**16), old=st.integers(0, 120))
def test_added_images_move_no_old_one_and_divide_no_group(seed, old, sample):
    groups = np.random.default_rng(seed).integers(0, 3, 120) + 3 * sample.labels
    images = replace(sample, groups=groups)
    held = np.zeros(120, bool)
    held[:old] = hold_out(images.subset(np.arange(old)), "test")
    kept = ~held & (np.arange(120) < old)
    extended = extend_hold_out(images, "test", 0.2, kept=kept, held=held)
    assert (extended[:old] == held[:old]).all()
    assert not set(groups[extended]) & set(groups[~extended])
