"""Parquet files and tar shards."""

import io
import json
import pickle
import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.making import contents_of, image_for, parquet, tar, write
from trunkhub import InputError, TrunkhubError, open_data
from trunkhub.core.cache import cache_dir
from trunkhub.data.sources.tars import members

NAMES = {"label": ["dog", "cat"]}
HUB_FILES = {
    "data/train-00000-of-00002.parquet": parquet(
        ["1.png", "2.png", "3.png"], NAMES, label=[1, 0, 0]
    ),
    "data/train-00001-of-00002.parquet": parquet(["4.png"], NAMES, label=[1]),
    "data/validation-00000-of-00001.parquet": parquet(["5.png"], {"label": ["cat"]}, label=[0]),
    "data/test-00000-of-00001.parquet": parquet(["6.png"], NAMES, label=[-1]),
    "data/extra-00000-of-00001.parquet": parquet(["7.png"], NAMES, label=[0]),
    "teaser.png": image_for("teaser.png"),
}
EXPECTED = {
    "train": {"1.png": "cat", "2.png": "dog", "3.png": "dog", "4.png": "cat"},
    "test": {"5.png": "cat"},
}
TWO_FILES = tar({name: image_for(name) for name in ("1.png", "2.png")}, tarfile.USTAR_FORMAT)
"""Four blocks of 512 bytes (header, file, header, file), then the end marker."""


def test_parquet_in_the_hubs_layout(tmp_path):
    dataset = open_data(write(tmp_path, HUB_FILES))
    assert contents_of(dataset) == EXPECTED
    assert dataset.classes == ("dog", "cat")
    assert not list(cache_dir().rglob("*.arrow"))


def test_large_parquet_is_packed_once_and_again_when_it_changes(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("trunkhub.data.sources.parquet.IN_MEMORY_BYTES", 10)
    dataset = open_data(write(tmp_path, HUB_FILES))
    assert contents_of(dataset) == contents_of(open_data(tmp_path)) == EXPECTED
    assert caplog.text.count(f"B in {cache_dir()}") == 1
    assert image_for("1.png") not in pickle.dumps(dataset)
    write(tmp_path, {"data/train-00001-of-00002.parquet": parquet(["88.png"], NAMES, label=[0])})
    assert contents_of(open_data(tmp_path))["train"]["88.png"] == "dog"


def test_packing_that_cannot_fit_is_refused_beforehand(tmp_path, monkeypatch):
    full_disk = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr("trunkhub.data.sources.parquet.IN_MEMORY_BYTES", 10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full_disk)
    with pytest.raises(TrunkhubError, match="set TRUNKHUB_CACHE"):
        open_data(write(tmp_path, HUB_FILES))


def test_parquet_columns(tmp_path):
    file = parquet(
        ["1.png", "2.png"],
        {"fine_label": ["crane", "crane"], "split": ["train", "test"]},
        image="img",
        fine_label=[0, 1],
        coarse_label=[3.0, None],
        domain=pa.array(["art", "photo"]).dictionary_encode(),
        split=[1, 0],
    )
    path = write(tmp_path, {"all.parquet": file}) / "all.parquet"
    dataset = open_data(path)
    assert contents_of(dataset) == {"test": {"1.png": "crane (0)"}, "train": {"2.png": "crane (1)"}}
    assert dataset.domains == ("art", "photo")
    assert open_data(f"{path}::label=coarse_label").images.labels.tolist() == [0, -1]


def test_bare_bytes_and_an_empty_cell(tmp_path):
    pq.write_table(pa.table({"jpeg": [image_for("1"), None]}), tmp_path / "a.parquet")
    images = open_data(tmp_path).images
    assert images.read(0) == image_for("1")
    with pytest.raises(InputError, match=r"a\.parquet#1: the file is empty"):
        images.image(1)


def test_embeddings_beside_photos_are_not_the_data(tmp_path):
    pq.write_table(pa.table({"path": ["1.png"], "embedding": [[1.0]]}), tmp_path / "e.parquet")
    assert list(open_data(write(tmp_path, ["1.png"])).images.paths()) == ["1.png"]


def webdataset(samples, labels="cls"):
    files = {}
    for name, label in samples.items():
        key = name.partition(".")[0]
        files[name] = image_for(name)
        files[f"{key}.json"] = json.dumps({"label": label, "width": 8}).encode()
        files.update({f"{key}.cls": b"%d\n" % label} if labels == "cls" else {})
    return tar(files)


@pytest.mark.parametrize("labels", ["cls", "json"])
def test_timms_imagenet_shards(labels, tmp_path):
    shards = {
        "imagenet1k-train-0000.tar": webdataset({"1.jpg": 999, "2.view.jpg": 0}, labels),
        "imagenet1k-validation-00.tar": webdataset({"3.jpg": 1}, labels),
        "_info.json": "{}",
    }
    assert contents_of(open_data(write(tmp_path, shards))) == {
        "train": {"1.jpg": "n15075141", "2.view.jpg": "n01440764"},
        "test": {"3.jpg": "n01443537"},
    }


@pytest.mark.parametrize("pattern", ["", "s-{00..01}.tar", "s-*.tar"])
def test_shard_patterns_and_class_names(pattern, tmp_path):
    write(tmp_path, {f"s-0{n}.tar": webdataset({"0.png": n}) for n in range(2)})
    dataset = open_data(write(tmp_path, {"classes.txt": "dog\ncat\n"}) / pattern)
    assert list(dataset.images.paths()) == ["s-00/0.png", "s-01/0.png"]
    assert dataset.classes == ("dog", "cat")


def test_a_tar_is_indexed_once(tmp_path, monkeypatch):
    paths = ["./set/train/cat/1.png", "./set/test/dog/2.png", "./set/test/dog/._2.png"]
    first = open_data(write(tmp_path, {"a.tar": tar({path: image_for(path) for path in paths})}))
    monkeypatch.setattr("trunkhub.data.sources.tars.members", lambda *_: pytest.fail("indexed"))
    expected = {"train": {"1.png": "cat"}, "test": {"2.png": "dog"}}
    assert contents_of(first) == contents_of(open_data(tmp_path / "a.tar")) == expected


@pytest.mark.parametrize(
    "shards",
    [
        {"a.tar": ["class_0/1.png", "class_1/2.png"]},
        {"part-0.tar": ["class_0/1.png"], "part-1.tar": ["class_1/2.png"]},
        {"sub/00.tar": ["class_0/1.png"], "sub/01.tar": ["class_1/2.png"]},
        {"train-0-of-2.tar": ["class_0/1.png"], "train-1-of-2.tar": ["class_1/2.png"]},
    ],
)
def test_class_folders_in_a_tar_may_be_numbered_and_so_may_its_shards(shards, tmp_path):
    files = {name: tar({path: image_for(path) for path in paths}) for name, paths in shards.items()}
    dataset = open_data(write(tmp_path, files))
    assert contents_of(dataset) == {"train": {"1.png": "class_0", "2.png": "class_1"}}


def test_two_classes_of_one_name_stay_two(tmp_path):
    files = {"a.tar": webdataset({"1.png": 0, "2.png": 1}), "classes.txt": "crane\ncrane\n"}
    assert open_data(write(tmp_path, files)).classes == ("crane (0)", "crane (1)")


def test_a_repeated_key_does_not_lose_an_image(tmp_path):
    samples = {"1.png": image_for("1.png"), "./1.png": image_for("2.png")}
    with pytest.raises(InputError, match=r"a\.tar: it holds 1\.png twice"):
        open_data(write(tmp_path, {"a.tar": tar(samples)}))


def test_unlabelled_shards_are_not_classes(tmp_path):
    write(tmp_path, {f"{n:05d}.tar": tar({"1.png": image_for("1.png")}) for n in range(2)})
    assert open_data(tmp_path).images.labels.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.tar": webdataset({"1.png": 0})[:1600]}, "a.tar: it is cut short"),
        ({"a.tar": tar({"1.png": bytes(range(256)) * 99}, mode="w:gz") * 3}, "compressed"),
        ({"a.tar": TWO_FILES[:100]}, "a.tar: it is cut short"),
        ({"a.tar": TWO_FILES[:1100]}, "a.tar: it is cut short"),
        ({"a.tar": TWO_FILES[:1024] + b"?" + TWO_FILES[1025:]}, "a.tar: it is damaged"),
        ({"a.tar": tar({"cat.tar": TWO_FILES[:1540]})}, "a.tar: it is cut short"),
        ({"a.tar": tar({"cat.tar": b"?" * 2000})}, "a.tar: it is damaged"),
        ({"a.tar": tar({"notes.txt": b"x"})}, "holds no images"),
        ({"a.parquet": b"version https://git-lfs"}, "a.parquet as Parquet"),
        ({"a.parquet": parquet(["1.png"], NAMES, label=[2])}, "names only 2 classes"),
        ({"a.parquet": parquet(["1.png"], label=[[1, 2]])}, "not one name a row"),
        (
            {f"{name}/train-0.parquet": parquet(["1.png"]) for name in ("digits", "full")},
            "add one of the folders digits, full",
        ),
    ],
)
def test_faults_are_named(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_data(write(tmp_path, files))


@given(
    st.dictionaries(
        st.builds(
            "{}/{}".format, st.text("aé", min_size=1, max_size=70), st.text("b =", min_size=1)
        ),
        st.integers(0, 1100).map(lambda size: b"x" * size),
    ),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]),
)
def test_members_are_those_that_tarfile_finds(files, format):
    archive = tar(files, format)
    with tarfile.open(fileobj=io.BytesIO(archive)) as theirs:
        expected = [(member.name, member.offset_data, member.size) for member in theirs]
    assert list(members(io.BytesIO(archive), 0, len(archive))) == expected


def test_hard_links_in_a_tar_are_followed(tmp_path):
    write(tmp_path, ["set/cat/1.png"])
    (tmp_path / "set/cat/2.png").hardlink_to(tmp_path / "set/cat/1.png")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "set", "set")
    images = open_data(tmp_path / "a.tar").images
    assert images.read(0) == images.read(1) == image_for("1.png")


def test_an_inner_tar_without_an_end_marker_stops_at_its_own_end(tmp_path):
    inner = {"cat.tar": TWO_FILES[:2048], "dog.tar": tar({"3.png": image_for("3.png")})}
    images = open_data(write(tmp_path, {"a.tar": tar(inner)})).images
    assert list(images.paths()) == ["a/cat/1.png", "a/cat/2.png", "a/dog/3.png"]
