"""Scores count objects, not files: repeats are left out, and intervals resample groups."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps
from sklearn.metrics import precision_recall_fscore_support

import trunkhub_eval as ev
from trunkhub import InputError
from trunkhub_eval.metrics.accuracy import mean_per_class
from trunkhub_eval.metrics.intervals import effective_count, paired_difference, proportion


@pytest.fixture
def leaky(clothes, tmp_path):
    """`clothes`, with a copy, a JPEG and a mirror image of training images in its test split."""
    root = shutil.copytree(clothes, tmp_path / "leaky")
    first, second, third = sorted(root.glob("train/sneaker/*"))[:3]
    shutil.copy(first, root / "test/sneaker/a.png")
    Image.open(second).save(root / "test/sneaker/b.jpg", quality=90)
    ImageOps.mirror(Image.open(third)).save(root / "test/sneaker/c.png")
    return root


@pytest.mark.parametrize("protocol", [ev.knn, ev.classify, ev.retrieval])
def test_repeats_of_training_images_are_counted_and_change_no_score(
    protocol, model_folder, clothes, leaky
):
    result = protocol(model_folder, leaky)
    assert result.details["repeats"] == 3
    assert result.metrics == pytest.approx(protocol(model_folder, clothes).metrics)


def test_group_none_leaves_out_only_the_copy(model_folder, leaky):
    assert ev.knn(model_folder, f"{leaky}::group=none").details["repeats"] == 1


def test_a_test_split_of_copies_is_refused(model_folder, clothes, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(clothes / "train", tmp_path / "copies" / split)
    with pytest.raises(InputError, match="copies or repeated shots of all 96 test images"):
        ev.knn(model_folder, tmp_path / "copies")


def test_each_class_has_scikit_learns_precision_recall_and_f1(clothes, tmp_path):
    names = {"bag": "Bag", "dress": "Dress", "sneaker": "Sandal", "trouser": "Trouser"}
    for old, new in names.items():
        shutil.copytree(clothes / "test" / old, tmp_path / "d" / new)
    table = tmp_path / "answers.parquet"
    result = ev.classify(
        "resnet18.ce_fashion_mnist", tmp_path / "d", split="all", predictions=table
    )
    answers = pq.read_table(table).to_pydict()
    expected = precision_recall_fscore_support(
        answers["label"], answers["prediction"], labels=list(names.values()), zero_division=0
    )
    for place, name in enumerate(names.values()):
        row = result.details["classes"][name]
        found = [row["precision"] or 0, row["recall"], row["f1"]]
        assert found == pytest.approx([100 * each[place] for each in expected[:3]], abs=0.01)
    assert "precision  recall" in str(result)


def test_intervals_cover_the_truth_where_images_come_in_groups():
    rng = np.random.default_rng(0)
    objects = np.repeat(np.arange(24), 6)
    labels = objects % 3
    covered = []
    for _ in range(300):
        first, second = rng.random((2, 144)) < rng.beta(0.35, 0.15, (2, 24))[:, objects]
        intervals = [
            (proportion(first, objects), 70),
            (mean_per_class(first, labels, objects), 70),
            (paired_difference(first, second, 1, objects), 0),
            (proportion(first), 70),
        ]
        covered.append([each.low <= truth <= each.high for each, truth in intervals])
    *by_group, by_image = np.mean(covered, axis=0)
    assert min(by_group) >= 0.93
    assert by_image < 0.8


def test_the_effective_count_follows_a_bootstrap_of_groups():
    rng = np.random.default_rng(0)
    hits = rng.random((200, 5)) < rng.beta(1, 0.5, (200, 1))
    variance = hits.mean(axis=1)[rng.integers(200, size=(4000, 200))].mean(axis=1).var()
    found = effective_count(hits.ravel(), np.repeat(np.arange(200), 5))
    assert found == pytest.approx(hits.var() / variance, rel=0.08)
