"""Sampled splits, and filters by class and domain."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.making import image_for, write
from trunkhub import InputError, open_data
from trunkhub.data import hold_out
from trunkhub.data.spec import Spec, read_choice, upgrade_stored, write_choice

CLASSES, DOMAINS = ("ant", "bee", "cat", "dog"), ("art", "photo", "sketch")


def distinct(paths):
    return {path: image_for(path.replace("/", "-")) for path in paths}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    paths = [f"{d}/{c}/{n}.png" for d in DOMAINS for c in CLASSES for n in range(5)]
    return write(tmp_path_factory.mktemp("splits") / "pets", distinct(paths))


@pytest.fixture(scope="module")
def images(root):
    return open_data(root).images


def paths(dataset, split):
    return set(dataset.split(split).paths())


def test_a_missing_split_is_sampled_evenly_seeded_and_announced(root, caplog):
    dataset = open_data(root)
    test = dataset.split("test")
    assert np.bincount(3 * test.labels + test.domain_labels).tolist() == [1] * 12
    assert paths(dataset, "train") == set(dataset.images.paths()) - set(test.paths())
    assert "20% of each class is held out" in caplog.text
    assert paths(open_data(root), "test") == set(test.paths())
    assert paths(open_data(f"{root}::split_seed=1"), "test") != set(test.paths())
    assert len(open_data(f"{root}::test_size=0.4").split("test")) == 24
    assert len(open_data(f"{root}::test_size=0").split("train")) == 60


def test_a_stored_string_with_the_earlier_name_of_test_size_opens(root):
    assert len(open_data(upgrade_stored(f"{root}::test_share=0.4")).split("test")) == 24


def test_the_held_out_fraction_can_be_chosen(images):
    assert hold_out(images, "val", fraction=0.4).sum() == 24


def test_a_class_of_one_image_stays_in_training(tmp_path):
    many = [f"common/{n}.png" for n in range(50)]
    dataset = open_data(
        write(tmp_path, distinct([*many, "pair/1.png", "pair/2.png", "rare/1.png"]))
    )
    assert np.bincount(dataset.labelled("train").labels).tolist() == [40, 1, 1]
    assert np.bincount(dataset.labelled("test").labels).tolist() == [10, 1]
    with pytest.raises(InputError, match=r"no test split.*needs two images"):
        open_data(write(tmp_path / "tiny", ["a/1.png", "b/2.png"])).split("test")


@given(
    st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 9)), max_size=60), st.floats(0.01, 0.99)
)
def test_no_group_is_divided_and_no_class_is_emptied(images, rows, fraction):
    labels, groups = np.array(rows, np.int64).reshape(-1, 2).T
    held = hold_out(
        replace(images.subset(np.arange(len(rows))), labels=labels, groups=groups), "x", fraction
    )
    assert set(groups[held]) & set(groups[~held]) <= {-1}
    assert set(labels[~held]) >= set(labels) - {-1}


def test_groups_are_held_out_in_proportion(images):
    # Each group has one image of each class, like a patient with a scan of each kind.
    groups = 5 * images.domain_labels + np.arange(60) % 5
    held = hold_out(replace(images, groups=groups), "val")
    assert np.bincount(images.labels[held]).tolist() == [3] * 4
    by_domain = hold_out(replace(images, groups=images.domain_labels), "val", 0.01)
    assert by_domain.sum() == 20


@pytest.mark.parametrize(
    "choice", ["cat, ant", "0,2", "0:4:2", "0::2", "-2,:1", ["ant", np.int64(2)]]
)
def test_a_filter_renumbers_classes_and_moves_no_image(root, choice):
    filtered = open_data(f"{root}::classes={choice}") if isinstance(choice, str) else None
    filtered = filtered or open_data(root, classes=choice)
    assert filtered.classes == ("ant", "cat")
    whole = paths(open_data(root), "test")
    assert paths(filtered, "test") == {
        path for path in whole if path.split("/")[1] in ("ant", "cat")
    }
    for index, path in enumerate(filtered.images.paths()):
        assert filtered.classes[filtered.images.labels[index]] == path.split("/")[1]


@pytest.mark.parametrize(
    ("others", "sources"), [("", {"art", "photo"}), ("::domains=art", {"art"})]
)
def test_leaving_one_domain_out(root, others, sources):
    dataset = open_data(f"{root}::test_domain=sketch{others}")
    assert paths(dataset, "test") == {f"sketch/{c}/{n}.png" for c in CLASSES for n in range(5)}
    for split, count in (("train", 16), ("val", 4)):
        part = dataset.split(split)
        assert {part.domains[label] for label in part.domain_labels} == sources
        assert len(part) == count * len(sources)
    assert not paths(dataset, "train") & paths(dataset, "val")


def test_a_filtered_data_set_can_be_filtered_again(root):
    dataset = open_data(open_data(root, classes="1:"), classes=[0], domains=["photo"])
    assert set(dataset.images.paths()) == {f"photo/bee/{n}.png" for n in range(5)}
    assert open_data(root, classes=":2").name != open_data(root, classes="2:").name
    assert str(root) not in dataset.name + "".join(dataset.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("classes=catt", "did you mean 'cat'"),
        ("classes=4", "within 0:4"),
        ("classes=0:9", "within 0:4"),
        ("classes=,", "picks no class"),
        ("domains=paint", "no domain 'paint'"),
        ("test_domain=art,photo,sketch", "nothing of pets to train on"),
    ],
)
def test_wrong_filters(root, options, message):
    with pytest.raises(InputError, match=message):
        open_data(f"{root}::{options}")


def test_where_names_are_numbers_a_number_is_a_name():
    assert read_choice("1,2", ("1", "2", "3"), "class") == ("1", "2")
    assert read_choice(write_choice([1, 2], "classes"), ("1", "2", "3"), "class") == ("2", "3")
    with pytest.raises(InputError, match="slice of indices"):
        read_choice("0,1", ("1", "2", "3"), "class")


@given(st.lists(st.text("a1,:%2C=", min_size=1, max_size=4), min_size=1, unique=True), st.data())
def test_any_names_survive_a_spec(names, data):
    chosen = data.draw(st.lists(st.sampled_from(names), min_size=1))
    spec = Spec.parse(str(Spec("x", (("classes", write_choice(chosen, "classes")),))))
    assert set(read_choice(spec.last("classes"), names, "class")) == set(chosen)


def test_a_folder_called_sample_is_not_taken_for_the_bundled_one(clothes, tmp_path):
    assert open_data(shutil.copytree(clothes, tmp_path / "sample")).name == "local-sample"
    assert open_data("sample").name == "sample"


def test_trainval_beside_val_is_refused(clothes, tmp_path):
    for name in ("trainval", "val", "test"):
        shutil.copytree(clothes / "test", tmp_path / name)
    with pytest.raises(InputError, match="trainval usually holds the images of val"):
        open_data(tmp_path)


def test_a_class_seed_gives_complementary_halves_in_the_classes_own_order(root):
    def half(start, seed):
        return open_data(f"{root}::classes={start}::2::class_seed={seed}").classes

    halves = [(half(0, seed), half(1, seed)) for seed in range(8)]
    assert all(tuple(sorted(one + other)) == CLASSES for one, other in halves)
    assert all(list(one) == sorted(one) and len(one) == 2 for one, _ in halves)
    assert len(set(halves)) > 2
