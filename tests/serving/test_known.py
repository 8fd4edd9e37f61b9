"""A gallery's threshold, and that `known` is true only if something was checked."""

import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import trunkhub
from tests.serving.helpers import burst
from trunkhub_export import load_extractor
from trunkhub_export.arrays import l2_normalize
from trunkhub_serve import add_to_gallery, build_gallery, gallery_info, load_predictor

CLASSES = ("bag", "boot", "sandal", "sneaker")


def photos_of(wardrobe, count):
    return {name: sorted(wardrobe.glob(f"train/{name}/*"))[:count] for name in CLASSES}


def held_out_scores(model, files, labels, groups):
    """Score each image in float64 against class means that lack its group."""
    vectors = l2_normalize(load_extractor(model)(files).astype(np.float64))
    labels = np.array(labels)
    groups = np.array(groups)
    scores = []
    for vector, group in zip(vectors, groups, strict=True):
        rest = groups != group
        means = [vectors[rest & (labels == label)].mean(axis=0) for label in set(labels[rest])]
        scores.append((l2_normalize(np.array(means)) @ vector).max())
    return scores


def threshold_of(model, data, out):
    build_gallery(model, data, out)
    info = gallery_info(out)
    return info.threshold, info.threshold_basis


def test_separate_photos_are_held_out_one_by_one(plain_onnx, wardrobe, tmp_path):
    files = [file for own in photos_of(wardrobe, 14).values() for file in own]
    labels = [file.parent.name for file in files]
    scores = held_out_scores(plain_onnx, files, labels, range(len(files)))
    data = f"{wardrobe}/train::classes={','.join(CLASSES)}"
    second_lowest = pytest.approx(sorted(scores)[1], abs=1e-5)  # which 55 of the 56 reach
    assert threshold_of(plain_onnx, data, tmp_path / "g") == (second_lowest, "groups")


def test_a_burst_is_held_out_whole(plain_onnx, wardrobe, tmp_path):
    for name, photos in photos_of(wardrobe, 3).items():
        for photo in photos:
            burst(photo, tmp_path / "d" / name, 4)
    files = sorted(tmp_path.glob("d/*/*"))
    objects = [file.name.split("-")[0] for file in files]
    scores = held_out_scores(plain_onnx, files, [file.parent.name for file in files], objects)
    lowest = pytest.approx(min(scores), abs=1e-5)  # a frame weighs 1/48, which is above 2%
    assert threshold_of(plain_onnx, tmp_path / "d", tmp_path / "g") == (lowest, "groups")


def test_the_sources_own_groups_are_held_out_whole(plain_onnx, wardrobe, tmp_path):
    files = [file for own in photos_of(wardrobe, 12).values() for file in own]
    labels = [file.parent.name for file in files]
    groups = [row // 4 for row in range(len(files))]
    rows = map("{},{},{}\n".format, files, labels, groups)
    (tmp_path / "photos.csv").write_text("path,label,group\n" + "".join(rows))
    lowest = pytest.approx(min(held_out_scores(plain_onnx, files, labels, groups)), abs=1e-5)
    assert threshold_of(plain_onnx, tmp_path / "photos.csv", tmp_path / "g") == (lowest, "groups")


@pytest.mark.parametrize("frames", [1, 12])
def test_one_object_a_class_gives_half_the_distance_between_classes(
    frames, plain_onnx, wardrobe, tmp_path
):
    for name, (photo,) in photos_of(wardrobe, 1).items():
        burst(photo, tmp_path / "d" / name, frames)
    vectors = l2_normalize(load_extractor(plain_onnx)(sorted(tmp_path.glob("d/*/*"))))
    means = l2_normalize(vectors.reshape(len(CLASSES), frames, -1).mean(axis=1))
    distance = np.median([1 - one @ other for one, other in combinations(means, 2)])
    halfway = pytest.approx(1 - distance / 2, abs=1e-5)
    assert threshold_of(plain_onnx, tmp_path / "d", tmp_path / "g") == (halfway, "classes")


def test_frames_that_are_added_one_at_a_time_are_still_one_burst(plain_onnx, queries, tmp_path):
    burst(queries[0], tmp_path / "frames", 11)
    first, *others = sorted(tmp_path.glob("frames/*"))
    build_gallery(plain_onnx, first, tmp_path / "g")
    for frame in [first, *others]:
        add_to_gallery(tmp_path / "g", frame, label="bag")
    assert gallery_info(tmp_path / "g").threshold is None


def test_one_photo_checks_nothing_so_known_is_null(plain_onnx, queries, tmp_path):
    (tmp_path / "d/bag").mkdir(parents=True)
    shutil.copy(queries[0], tmp_path / "d/bag")
    build_gallery(plain_onnx, tmp_path / "d", tmp_path / "g")
    found = load_predictor(tmp_path / "g")(queries[-1])
    assert found.to_dict()["predictions"][0]["known"] is None
    assert "unknown" not in str(found) + found._repr_html_()


def test_a_gallery_of_format_1_knows_what_it_knew(clothing):
    stored = pq.read_table(Path(__file__).parents[1] / "stored/fit-1/gallery.parquet")
    images = trunkhub.open_data("sample::classes=0:3").split("test")
    found = load_predictor(clothing)([images.read(row) for row in range(12)])
    assert [each.known for each in found] == stored["known"].to_pylist()
