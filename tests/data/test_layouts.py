"""Data sets as they are published: each layout gives the splits and labels that it states."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.making import contents_of, image_for, parquet, write
from trunkhub import InputError, open_data
from trunkhub.cards.metadata import hub_datasets

ROWS = [
    (f"{split[:2]}{label}{number}.png", label, split)
    for split, count in (("train", 3), ("test", 2))
    for label in ("cat", "dog", "fox")
    for number in range(count)
]
TRUTH = {
    split: {name: label for name, label, own in ROWS if own == split} for split in ("train", "test")
}


def table(header, line, only=None):
    lines = [
        line.format(
            name=name,
            id=name.removesuffix(".png"),
            label=label,
            split=split,
            flag=int(split == "train"),
            hot=",".join(str(int(label == each)) for each in ("cat", "dog", "fox")),
        )
        for name, label, split in ROWS
        if only in (None, split)
    ]
    return "\n".join([*filter(None, [header]), *lines]) + "\n"


def lay_out(root, place, tables=None):
    paths = [
        place.format(name=name, label=label, split=split, part=row % 2)
        for row, (name, label, split) in enumerate(ROWS)
    ]
    return write(write(root, paths), tables or {})


def per_split(name, header, line):
    return {name.format(split): table(header, line, split) for split in TRUTH}


LAYOUTS = {
    "splits in a table's paths": (
        "{split}/{name}",
        {"metadata.csv": table("file_name,label", "{split}/{name},{label}")},
    ),
    "a column of split names": (
        "{name}",
        {"a.csv": table("path,label,usage", "{name},{label},{split}")},
    ),
    "a column of flags": (
        "{name}",
        {"a.csv": table("path,label,is_training_image", "{name},{label},{flag}")},
    ),
    "a split column without a header": (
        "{label}/{name}",
        {"a.csv": table("", "{label}/{name},{split}")},
    ),
    "split names within words": (
        "{name}",
        {
            "a.csv": table("path,label,usage", "{name},{label},{split}").replace(
                ",test", ",PublicTest"
            )
        },
    ),
    "flags in a file that is named test": (
        "{name}",
        per_split("{}.csv", "path,label,is_valid", "{name},{label},False"),
    ),
    "a column of quality": (
        "{name}",
        per_split("{}.csv", "path,label,is_valid", "{name},{label},True"),
    ),
    "a path in no split": (
        "{split}/{name}",
        {"a.csv": table("path,label", "{split}/{name},{label}") + "extra/1.png,cat\n"},
    ),
    "tables beside bare lists": (
        "{name}",
        per_split("{}.csv", "path,label", "{name},{label}") | per_split("{}.txt", "", "{name}"),
    ),
    "captions beside class folders": (
        "{label}/{name}",
        per_split("{}.csv", "path,caption", "{label}/{name},photo {id}"),
    ),
    "splits in file names": (
        "{name}",
        per_split("{}_list.txt", "", "{name} {label}"),
    ),
    "bare lists beside class folders": (
        "{label}/{name}",
        per_split("{}.txt", "", "{label}/{name}"),
    ),
    "three columns and no header": (
        "{name}",
        per_split("{}.txt", "", "{name}, {label}, 7"),
    ),
    "bare ids beside split folders": (
        "{split}/{name}",
        {"labels.csv": table("id,breed", "{id},{label}")},
    ),
    "images in several folders": (
        "part{part}/{name}",
        {"a.csv": table("image_id,label,split", "{id},{label},{split}")},
    ),
    "one column a class": (
        "{split}/{name}",
        per_split("{}/_classes.csv", "filename, cat, dog, fox", "{name},{hot}"),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_as_it_was_meant(layout, tmp_path):
    lay_out(tmp_path, *LAYOUTS[layout])
    data = tmp_path / "a.csv" if "a.csv" in LAYOUTS[layout][1] else tmp_path
    assert contents_of(open_data(data)) == TRUTH


def test_flags_in_parquet_are_splits(tmp_path):
    names, labels, splits = zip(*ROWS, strict=True)
    shard = parquet(names, label=labels, is_train=[split == "train" for split in splits])
    assert contents_of(open_data(write(tmp_path, {"a.parquet": shard}))) == TRUTH


def test_stated_splits_can_be_ignored(tmp_path):
    data = open_data(f"{lay_out(tmp_path, '{split}/{label}/{name}')}::splits=sampled")
    assert len(data.split("train")) == 12
    assert len(data.split("test")) == 3


def test_classes_at_uneven_depth(tmp_path):
    above = {"cat": "pets/small", "dog": "pets", "fox": "wild"}
    write(tmp_path, [f"dataset/{split}/{above[k]}/{k}/{name}" for name, k, split in ROWS])
    write(tmp_path, ["sample_images/natural/a.png"])
    with pytest.raises(InputError, match=r"::folders=\*/split/\*\*/class"):
        open_data(tmp_path)
    assert contents_of(open_data(f"{tmp_path}/dataset::folders=split/**/class")) == TRUTH


@given(st.lists(st.integers(0, 5), min_size=8, max_size=24), st.integers(0, 9))
def test_the_same_bytes_never_lie_on_both_sides(tmp_path_factory, originals, seed):
    files = {f"{'ab'[at % 2]}/{at}.png": image_for(str(k)) for at, k in enumerate(originals)}
    data = open_data(f"{write(tmp_path_factory.mktemp('copies'), files)}::split_seed={seed}")
    sides = [set(map(part.read, range(len(part)))) for part in data.splits.values()]
    assert sum(map(len, sides)) == len(set().union(*sides))


def test_names_in_two_normalisations_are_one_file(tmp_path):
    names = [f"é{number}.png" for number in range(6)]
    write(tmp_path, {unicodedata.normalize("NFD", name): image_for(name) for name in names})
    write(tmp_path, {"a.csv": "path,label\n" + "".join(f"{name},x\n" for name in names)})
    assert len(open_data(tmp_path).images) == 6


@pytest.mark.parametrize("closed_later", [False, True])
@pytest.mark.parametrize("path", ["{name}", "{id}"])
def test_a_quote_left_open_is_refused(path, closed_later, tmp_path):
    lines = table("path,label,split,note", path + ",{label},{split},big").splitlines()
    lines[4] = lines[4].replace(",big", ',"big')
    lines[6] += '"' * closed_later
    lay_out(tmp_path, "{name}", {"a.csv": "\n".join(lines)})
    with pytest.raises(InputError, match=r"line 5 .* quote left open"):
        open_data(tmp_path / "a.csv")


def test_data_is_not_named_after_a_files_stem(tmp_path):
    lay_out(tmp_path / "pets", "{name}", {"labels.csv": table("path,label", "{name},{label}")})
    assert open_data(tmp_path / "pets/labels.csv").name == "pets"
    assert hub_datasets({}, "trunkhub fit pets") == []
    assert hub_datasets({}, "trunkhub fit hf:me/pets@abc") == ["me/pets"]
