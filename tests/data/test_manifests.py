"""Manifests, as spreadsheets save them."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.making import contents_of, write
from trunkhub import InputError, open_data

IMAGES = ["img/1.png", "img/2.png", "img/é 3.png", "img/4.png"]
CSV = """\
path,label,split
img/1.png,007,train
img/2.png,NA,train
img/é 3.png,007,test
img/4.png,NA,test
"""
ROWS = list(csv.DictReader(CSV.splitlines()))
HEADER = {key: key for key in ROWS[0]}
EXPECTED = {"train": {"1.png": "007", "2.png": "NA"}, "test": {"é 3.png": "007", "4.png": "NA"}}
SAVED_AS = {
    "plain": CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", " | "),
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "dos end of file": CSV + "\x1a",
    "aligned": CSV.replace(",", "   "),
    "image last": "".join(f"{r['split']},{r['label']},{r['path']}\n" for r in [HEADER, *ROWS]),
    "markdown": "".join(f"| {line} |\n" for line in CSV.replace(",", " | ").splitlines()).replace(
        "split |", "split |\n|---|---|---|"
    ),
    "windows paths": CSV.replace("img/", ".\\img\\"),
    "another machine's paths": CSV.replace("img/", "C:\\Users\\me\\set\\img\\"),
    "bare names": CSV.replace("img/", ""),
    "no extensions": CSV.replace(".png", ""),
    "headings": CSV.replace("path,label,split", "File Name, CLASS ,Split"),
    "own headings": CSV.replace("path,label", "photo,breed"),
    "title": "Images,,\nExported today, by me\n\n" + CSV,
    "empty rows": CSV.replace("train\n", "train\n\n,,\n") + "\n \n",
    "empty columns": "".join(f",{line},\n" for line in CSV.splitlines()),
    "index column": "id," + CSV.rstrip().replace("\n", "\n1,"),
    "repeated header": CSV.replace("img/4", "path,label,split\nimg/4"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "split spellings": CSV.replace("train", "Training").replace("test", " TEST"),
    "other case": CSV.replace("img/", "IMG/"),
    "macos accents": CSV.replace("é", "e\u0301"),
    "invisible spaces": CSV.replace("NA,test", "\u200bNA\u00a0,test"),
    "fenced": f"```csv\n{CSV}```\n",
    "commented json": "// by me\n" + "\n".join(map(json.dumps, ROWS)),
    "json lines": "\n\n".join(map(json.dumps, ROWS)),
    "json array": json.dumps(ROWS, indent=2),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write(tmp_path_factory.mktemp("manifests"), IMAGES)


def opened(root, contents, options=""):
    return open_data(f"{write(root, {'list.csv': contents})}/list.csv{options}")


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_data(root, form):
    assert contents_of(opened(root, SAVED_AS[form])) == EXPECTED


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_is_read_with_or_without_a_byte_order_mark(root, encoding, mark):
    text = f"{mark}path,label\nimg/1.png,кот\nimg/2.png,猫\n"
    assert opened(root, text.encode(encoding)).classes == ("кот", "猫")


@pytest.mark.parametrize("encoding", ["cp1251", "shift-jis", "gbk"])
def test_text_that_is_not_unicode_needs_its_encoding(root, encoding):
    contents = "path,label\nimg/1.png,кот\nimg/2.png,пёс\n".encode(encoding)
    with pytest.raises(InputError, match=r"list\.csv::encoding=NAME"):
        opened(root, contents)
    assert opened(root, contents, f"::encoding={encoding}").classes == ("кот", "пёс")


@pytest.mark.parametrize("text", ["img/1.png,a\nimg/2.png,b", "img/1.png a\nimg/2.png b"])
def test_two_columns_need_no_header(root, text):
    assert contents_of(opened(root, text)) == {"train": {"1.png": "a", "2.png": "b"}}


def test_a_quote_that_guards_against_a_formula_is_no_part_of_a_name(root):
    assert opened(root, "path,label\nimg/1.png,'-ve\nimg/2.png,'90s").classes == ("'90s", "-ve")


def test_a_list_of_paths_alone_is_unlabelled(root):
    dataset = opened(root, "image path\nimg/é 3.png\nimg/1.png\n")
    assert contents_of(dataset) == {"train": {"é 3.png": None, "1.png": None}}


def test_absolute_paths_become_relative_so_that_a_copy_splits_alike(root):
    assert list(opened(root, CSV.replace("img/", f"{root}/img/")).images.paths()) == IMAGES


def test_domains_groups_and_a_chosen_label(root):
    text = "path,label,coarse,domain,group,split\nimg/1.png,a,x,art,p,test\nimg/2.png,b,y,,p,\n"
    dataset = opened(root, text + "img/4.png,b,y,photo,,\n", "::label=Coarse")
    assert contents_of(dataset) == {"train": {"4.png": "y"}, "test": {"1.png": "x", "2.png": "y"}}
    assert dataset.images.domain_labels.tolist() == [0, -1, 1]
    with pytest.raises(InputError, match="did you mean 'coarse'"):
        opened(root, text, "::label=corse")


def test_a_folder_takes_its_labels_from_its_manifests(tmp_path):
    write(tmp_path, ["train/1.png", "train/2.png", "test/1.png", "test/unlisted.png"])
    write(
        tmp_path, {"train.csv": "file,label\n1.png,a\n2.png,b", "test.csv": "file,label\n1.png,b"}
    )
    dataset = open_data(tmp_path)
    assert list(dataset.split("test").paths()) == ["test/1.png"]
    assert contents_of(dataset)["train"] == {"1.png": "a", "2.png": "b"}
    assert len(dataset.images) == 4


def test_the_hubs_metadata_files(tmp_path):
    for split, name, label in (("train", "1.png", 7), ("test", "2.png", 8.0)):
        row = json.dumps({"file_name": name, "label": label, "boxes": [[1, 2]]})
        write(write(tmp_path, [f"{split}/{name}"]), {f"{split}/metadata.jsonl": row})
    assert contents_of(open_data(tmp_path)) == {"train": {"1.png": "7"}, "test": {"2.png": "8"}}


def test_a_missing_file_is_never_swapped_for_a_namesake(tmp_path):
    write(tmp_path, ["1.png", "images/1.png", "images/2.png"])
    images = opened(tmp_path, "path,label\n1.png,a\n2.png,b").images
    with pytest.raises(InputError, match=r"cannot read 2\.png"):
        images.read(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "which column has the images"),
        ("path,label\n", "lists no images"),
        ("path,label\ngone.png,a", "such as gone.png, are not there"),
        (CSV + ",NA,test", "line 6 has no image path"),
        (CSV + "img/1.png,a,holdout", "line 6 has the split 'holdout'"),
        (CSV + "img/1.png,a,b,test", "line 6 has 4 values for 3 columns"),
        (CSV.replace("split", "Label"), "two columns called"),
        ("path,label\nhttps://example.invalid/1.png,a", "web address"),
        ('{"path": "img/1.png"}\n{"path": ', "line 2 is not valid JSON"),
        ('{"path": "img/1.png", "label": {"a": 1}}', "one name or one integer"),
        (b"PK\x03\x04\0\0\x81", "not Unicode text"),
    ],
)
def test_faults_are_named(root, text, message):
    with pytest.raises(InputError, match=f"list.csv.*{message}"):
        opened(root, text)


NAMES = st.text("ab ,;|\t\"'07é", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(NAMES, min_size=4, max_size=4), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_is_read_back(root, labels, separator):
    with (root / "written.csv").open("w", newline="", encoding="utf-8") as stream:
        rows = [("path", "label"), *zip(IMAGES, labels, strict=True)]
        csv.writer(stream, delimiter=separator).writerows(rows)
    images = open_data(f"{root}/written.csv::multilabel=combine").images
    assert [images.classes[label] for label in images.labels] == labels


@given(st.lists(st.sampled_from([*',;"\n{}[]: /', "path", "label", "img/1.png", '"path"', "1"])))
def test_any_text_gives_data_or_an_input_error(root, pieces):
    try:
        dataset = opened(root, "".join(pieces))
    except InputError:
        return
    assert len(dataset.images)
