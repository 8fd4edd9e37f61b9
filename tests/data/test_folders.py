"""Class folders, as people keep them."""

import unicodedata

import pytest

from tests.data.making import contents_of, image_for, write
from trunkhub import InputError, open_data

PETS = {"train": {"1.png": "cat", "2.png": "dog"}, "test": {"3.png": "cat", "4.png": "dog"}}


@pytest.mark.parametrize(
    ("layout", "train", "test"),
    [
        ("{split}/{label}", "train", "test"),
        ("{split}/{label}", "Training", "VALIDATION"),
        ("{split}/{label}", "TRAIN", "Valid"),
        ("{split}/{label}/camera", "train", "val"),
        ("archive/pets/{split}/{label}", "train", "test"),
        ("{split}/{split}/{label}", "seg_train", "seg_test"),
        ("{label}/{split}", "train", "test"),
    ],
)
def test_split_folders(layout, train, test, tmp_path):
    for split, folder in (("train", train), ("test", test)):
        for name, label in PETS[split].items():
            write(tmp_path, [f"{layout.format(split=folder, label=label)}/{name}"])
    assert contents_of(open_data(tmp_path)) == PETS


def test_classes_map_by_name_across_splits_and_to_a_model(tmp_path):
    composed, apart = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    train = [f"train/{name}/1.png" for name in ("1", "2", "10", composed, "B")]
    dataset = open_data(write(tmp_path, [*train, "test/10/2.png", f"test/{apart}/3.png"]))
    assert dataset.classes == ("1", "2", "10", "B", "café")
    assert dataset.split("test").labels.tolist() == [2, 4]
    assert dataset.split("test").labels_in(["x", "10"]).tolist() == [1, -1]


def test_litter_is_ignored_and_any_extension_is_found(tmp_path):
    write(tmp_path, [".ipynb_checkpoints/0.png", "a/._x.jpg", "__MACOSX/a/x.jpg"])
    write(tmp_path, ["a/1.JPG", "a/no_extension", "b/3.download"])
    write(tmp_path, {"a/Thumbs.db": b"x" * 99, "notes.txt": "hello", "b/clip.mp4": b"\0" * 99})
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(open_data(tmp_path).images.paths()) == ["a/1.JPG", "a/no_extension", "b/3.download"]


@pytest.mark.parametrize("inner", ["", "2024/"])
def test_a_class_may_be_called_train(inner, tmp_path):
    classes = ("car", "test_tube", "train") if not inner else ("car", "train")
    dataset = open_data(write(tmp_path, [f"{name}/{inner}1.png" for name in classes]))
    assert dataset.classes == classes


def test_a_flat_folder_has_images_but_cannot_train(tmp_path):
    dataset = open_data(write(tmp_path, ["1.png", "2.png"]))
    assert dataset.images.labels.tolist() == [-1, -1]
    assert dataset.images.read(1) == image_for("2.png")
    with pytest.raises(InputError, match="no labels"):
        dataset.labelled("train")


def test_stray_images_are_embedded_but_not_trained_on(tmp_path, caplog):
    write(tmp_path, ["train/cat/1.png", "train/dog/2.png", "test/cat/3.png", "test/dog/4.png"])
    dataset = open_data(write(tmp_path, ["cover.png", "unsorted/5.png", "train/6.png"]))
    assert contents_of(dataset) == PETS
    assert len(dataset.images) == 7
    assert "3 images outside" in caplog.text


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("train", "val", "test"),
        ("train", "val", "test/test"),
        ("train", "val", "test/unknown"),
        ("train/train", "val/val", "test/test"),
    ],
)
def test_an_unlabelled_test_folder_is_not_scored(train, val, test, tmp_path):
    write(tmp_path, [f"{train}/cat/1.png", f"{train}/dog/2.png"])
    write(tmp_path, [f"{val}/cat/3.png", f"{val}/dog/4.png"])
    dataset = open_data(write(tmp_path, [f"{test}/5.png"]))
    assert contents_of(dataset) == PETS
    assert dataset.classes == ("cat", "dog")
    assert "no labels" in dataset.notes[0]


@pytest.mark.parametrize("layout", ["{d}/{c}", "kfold/{d}/{c}", "train/{d}/{c}", "{d}/train/{c}"])
def test_domain_folders(layout, tmp_path):
    cells = [("art", "cat"), ("art", "dog"), ("photo", "cat"), ("photo", "dog")]
    dataset = open_data(write(tmp_path, [layout.format(d=d, c=c) + "/1.png" for d, c in cells]))
    assert dataset.domains == ("art", "photo")
    assert dataset.classes == ("cat", "dog")
    assert dataset.images.domain_labels.tolist() == [0, 0, 1, 1]


def test_the_levels_can_be_stated(tmp_path):
    write(tmp_path, [f"{c}/{side}/1.png" for c in ("cat", "dog") for side in ("back", "front")])
    assert open_data(f"{tmp_path}::folders=class").classes == ("cat", "dog")
    assert open_data(f"{tmp_path}::folders=class/group").images.groups.tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match="did you mean 'class'"):
        open_data(f"{tmp_path}::folders=clas")


def test_the_spec_reopens_the_data_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, ["a::b/cat/1.png", "a::b/dog/1.png", "a::b/x,y/1.png"]))
    dataset = open_data("a::b", classes=["x,y", 0])
    monkeypatch.chdir(tmp_path / "a::b")
    assert open_data(dataset.spec).classes == dataset.classes == ("cat", "x,y")
    assert open_data(dataset.spec).images.fingerprint == dataset.images.fingerprint


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "empty"),
        ("nowhere/else", "nowhere/else does not exist"),
        ("cifar1000", "did you mean 'cifar100'"),
        ("empty", "holds no images"),
        ("sheet.xlsx", "save the sheet as CSV"),
        ("all.tar.gz", "unpack it first"),
        ("sample::clases=1", "did you mean 'classes'"),
        ("sample::classes=", "no value"),
        ("sample::test_size=20", "test_size=20 must be a number between 0 and 1"),
        ("sample::test_size=20", "between 0 and 1"),
        ("sample::test_siz=0.1", "did you mean 'test_size'"),
        ("sample::split_seed=x", "whole number"),
        ("sample::classes=0::2::class_seed=-1", "whole number"),
        ("sample::class_seed=1", "cannot take effect"),
        ("sample::folders=class", "does not apply"),
        ("hf:no-owner", "hf:OWNER/NAME"),
    ],
)
def test_wrong_data_gets_a_cause_and_a_remedy(data, message, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"empty/a.txt": "", "sheet.xlsx": "", "all.tar.gz": ""}))
    with pytest.raises(InputError, match=message):
        open_data(data)
