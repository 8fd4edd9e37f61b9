"""A reading accounts for everything that it finds: it is right, or refused with its remedies."""

import csv
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.making import encoded, image_for, tar, write
from trunkhub import InputError, UnreadableImageError, open_data
from trunkhub.data.resolver import open_images, open_queries
from trunkhub.formats.rows import write_rows

CLASSES = ("cat", "dog", "fox")
TRUTH = {f"p{number:02d}": CLASSES[number % 3] for number in range(12)}
MASK = encoded(np.kron(np.eye(2, dtype=np.uint8), np.full((4, 4), 255, np.uint8)))


def lay_out(root, place, files=None, contents=image_for):
    for number, (stem, label) in enumerate(TRUTH.items()):
        path = place.format(stem=stem, label=label, half=number // 6)
        write(root, {path: contents(path)})
    return write(root, files or {})


def lines(header, line):
    rows = [
        line.format(
            stem=stem,
            label=label,
            half=number // 6,
            number=number % 3,
            pair=number // 2,
            before=[*TRUTH][number - 1],
        )
        for number, (stem, label) in enumerate(TRUTH.items())
    ]
    return "\n".join([*filter(None, [header]), *rows]) + "\n"


def workbook(text):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the labels"])
    sheet = book.create_sheet("Labels")
    for line in text.splitlines():
        sheet.append([int(cell) if cell.isdecimal() else cell for cell in line.split(",")])
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def labels_of(data):
    """Return the class of each image that is in a split, by its file's stem."""
    images = open_images(data, None)[0].splits
    pairs = [
        (path.rpartition("/")[2].rpartition(".")[0], part.classes[label] if label >= 0 else None)
        for part in images.values()
        for path, label in zip(part.paths(), part.labels, strict=True)
    ]
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


def remedies(data, message=None):
    """Return the DATA strings that the refusal of `data` offers."""
    with pytest.raises(InputError, match=message) as refusal:
        open_images(data, None)
    return [shlex.split(line)[0] for line in str(refusal.value).splitlines()[1:]]


BATCHES = "day{half}/{stem}.png"
FOLDERS = "{label}/{stem}.png"
NAMES = lines("file,label", "{stem}.png,{label}")
READ = {
    "a table beside folders of days": (BATCHES, {"labels.csv": NAMES}),
    "a table in a folder of its own": ("images/{stem}.png", {"labels/labels.csv": NAMES}),
    "a table of any name and depth": (BATCHES, {"a/b/c.txt": lines("", "{stem}.png {label}")}),
    "a workbook": (BATCHES, {"labels.xlsx": workbook(NAMES), "~$labels.xlsx": "lock"}),
    "the label before a bare id": (BATCHES, {"a.csv": lines("", "{label};{stem}")}),
    "aligned spaces": (BATCHES, {"a.csv": lines("", "{stem}.png   {label:<9}  mono")}),
    "addresses beside the ids": (
        BATCHES,
        {"a.csv": lines("url,key,label", "https://example.invalid/{stem}.jpg,{stem},{label}")},
    ),
    "files that are not there beside those that are": (
        BATCHES,
        {"a.csv": lines("filename,stored,label", "IMG_{stem}.jpg,{stem}.png,{label}")},
    ),
    "numbers for the class folders": (FOLDERS, {"a.csv": lines("path,label", "{stem},{number}")}),
    "a table of a few images": (FOLDERS, {"hard.csv": "path,label\np00.png,cat\n"}),
    "a table of sizes": (FOLDERS, {"a.csv": lines("path,width,height", "{stem}.png,{half},8")}),
    "a table of other things": (FOLDERS, {"notes/prices.csv": "a,b\n1,2\n"}),
    "prose that mentions an image": (FOLDERS, {"labels.txt": "Hello\nSee p00.png here\nBye now"}),
    "captions": (
        FOLDERS,
        {f"{label}/{stem}.txt": "a photo of a pet" for stem, label in TRUTH.items()},
    ),
    "unlabelled folders": (FOLDERS, {"no_label/x.png": MASK, "_Unlabeled/y.png": MASK}),
    "a labelled folder": ("labeled/" + FOLDERS, {"unlabeled/x.png": MASK}),
}


@pytest.mark.parametrize("layout", READ)
def test_what_has_one_meaning_is_used(layout, tmp_path):
    assert labels_of(lay_out(tmp_path, *READ[layout])) == TRUTH


COCO = json.dumps({"images": [{"file_name": "p00.png"}], "categories": [{"name": "cat"}]})
REFUSED = {
    "disagree: cat/p00.png is 'dog'": (FOLDERS, {"a.csv": NAMES.replace("0.png,cat", "0.png,dog")}),
    "disagree: cat/p00.png is '1'": (
        FOLDERS,
        {"a.csv": lines("path,label", "{stem},{number}").replace("p00,0", "p00,1")},
    ),
    "no column of a.csv is called label": (
        BATCHES,
        {"a.csv": lines("image_id,day,dx", "{stem},day{half},{label}")},
    ),
    "has no row for 11 images": (FOLDERS, {"review.csv": "path,label\np00.png,blurred\n"}),
    "'cat' in a.csv and 'fox' in b.csv": (
        BATCHES,
        {"a.csv": NAMES, "b.csv": NAMES.replace("0.png,cat", "0.png,fox")},
    ),
    "recur under": ("{label}/side{half}/{stem}.png", {}),
    "further folders": ("{label}/{stem}/{stem}.png", {}),
    "several labels": (BATCHES, {"a.csv": NAMES + "p00.png,dog\n"}),
    "several columns of": (
        BATCHES,
        {"a.csv": lines("before,after,label", "{stem}.png,{before}.png,{label}")},
    ),
    "a.xlsx": (FOLDERS, {"a.xlsx": "no workbook"}),
    "are not there": (FOLDERS, {"a.csv": NAMES.replace("p0", "q0").replace("p1", "q1")}),
    "labels.mat cannot be read": (FOLDERS, {"labels.mat": b"MATLAB"}),
    "a.txt names these images": (FOLDERS, {"a.txt": NAMES.replace("cat", "кот").encode("cp1251")}),
    "YOLO": (FOLDERS, {"labels/p00.txt": "0 0.5 0.5 0.9 0.9\n"}),
    "COCO": (FOLDERS, {"annotations/instances.json": COCO}),
    "VOC": (FOLDERS, {"Annotations/p00.xml": "<annotation><object/></annotation>"}),
    "CVAT": (FOLDERS, {"a.xml": '<annotations><image name="cat/p00.png"/></annotations>'}),
    "names these images": (FOLDERS, {"a.json": json.dumps({f"{s}.png": 1 for s in TRUTH})}),
    "may be segmentation masks": (FOLDERS, {"cat/p00_mask.png": image_for("a photo")}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_unclear_is_refused_with_a_data_string_that_settles_it(message, tmp_path):
    offered = remedies(lay_out(tmp_path, *REFUSED[message]), message)
    readings = [labels_of(data) for data in offered if "COLUMN" not in data]
    if message == "several labels":
        assert any(reading.get("p01") == "dog" for reading in readings)
    else:
        assert TRUTH in readings


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        (FOLDERS, "{label}/{stem}_mask.png"),
        ("{label}/{stem}.jpg", FOLDERS),
        ("{label}/images/{stem}.png", "{label}/masks/{stem}.png"),
        ("images/" + FOLDERS, "ground_truth/" + FOLDERS),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_masks_are_not_photos(photos, masks, packed, tmp_path):
    data = lay_out(lay_out(tmp_path / "set", photos), masks, contents=lambda _: MASK)
    if packed:
        files = {str(file.relative_to(data)): file.read_bytes() for file in data.rglob("*.*")}
        data = write(tmp_path, {"a.tar": tar(files)}) / "a.tar"
    assert labels_of(data) == TRUTH


def test_classes_that_start_like_a_domain_are_not_taken_for_domains(tmp_path):
    assert remedies(lay_out(tmp_path, "product_{label}/side{half}/{stem}.png"), "recur under")


def test_patients_are_not_the_classes_of_a_table_that_lacks_labels(tmp_path):
    lay_out(tmp_path, "{stem}.png", {"a.csv": lines("path,patient", "{stem}.png,{pair}")})
    assert f"{tmp_path}::label=patient" in remedies(tmp_path)


def test_a_list_of_class_names_is_not_about_numbered_images(tmp_path):
    write(tmp_path, [f"{CLASSES[number % 3]}/{number}.png" for number in range(9)])
    write(tmp_path, {"classes.csv": "id,name\n0,fox\n1,cat\n2,dog\n"})
    assert labels_of(tmp_path) == {str(number): CLASSES[number % 3] for number in range(9)}


def test_a_folder_may_hold_a_table_alone(tmp_path):
    lay_out(tmp_path, FOLDERS, {"mine/a.csv": lines("path", "../{label}/{stem}.png")})
    assert labels_of(tmp_path / "mine") == TRUTH


def test_photos_of_masks_are_a_class(tmp_path):
    write(tmp_path, [f"{name}/{number}.png" for name in ("mask", "face") for number in range(3)])
    assert open_data(tmp_path).classes == ("face", "mask")


def test_no_label_is_a_class_of_bottles(tmp_path):
    write(tmp_path, ["good/1.png", "no_label/2.png", "torn_label/3.png"])
    assert "no_label" in open_data(tmp_path).classes


def test_a_table_adds_groups_to_class_folders(tmp_path):
    lay_out(tmp_path, FOLDERS, {"a.csv": lines("path,patient", "{label}/{stem}.png,{pair}")})
    images = open_data(tmp_path).images
    groups = dict(zip((path[-6:-4] for path in images.paths()), images.groups, strict=True))
    assert groups == {f"{number:02d}": number // 2 for number in range(12)}


def test_tables_of_labels_and_of_splits_are_joined(tmp_path):
    lists = {"splits/test.txt": "p00\np01\n", "splits/train.txt": "\n".join([*TRUTH][2:])}
    data = open_data(lay_out(tmp_path, BATCHES, {"labels.csv": NAMES, **lists}))
    assert list(data.split("test").paths()) == ["day0/p00.png", "day0/p01.png"]


def test_a_table_is_data_though_its_images_lie_beside_its_folder(tmp_path):
    lay_out(tmp_path, *READ["a table in a folder of its own"])
    assert labels_of(tmp_path / "labels/labels.csv") == TRUTH


def test_a_parquet_file_may_list_the_images(tmp_path):
    table = pa.table({"file_name": [f"{stem}.png" for stem in TRUTH], "label": [*TRUTH.values()]})
    pq.write_table(table, lay_out(tmp_path, BATCHES) / "metadata.parquet")
    assert labels_of(tmp_path) == TRUTH


def test_a_table_within_a_tar_is_named(tmp_path):
    files = {"a/1.png": image_for("1"), "b/2.png": image_for("2"), "labels.csv": b"1.png,x"}
    assert remedies(write(tmp_path, {"a.tar": tar(files)}), r"holds labels\.csv")


@pytest.mark.parametrize("cell", ["cat dog", '"cat,dog"', "owl;emu", '"cat, emu"'])
def test_several_labels_in_a_cell_are_no_class_unless_asked(cell, tmp_path):
    lay_out(tmp_path, BATCHES, {"a.csv": NAMES.replace("p02.png,fox", f"p02.png,{cell}")})
    combined, skipped, *_ = remedies(tmp_path, "several labels")
    assert labels_of(combined)["p02"] == cell.strip('"')
    assert labels_of(skipped) == {stem: TRUTH[stem] for stem in TRUTH if stem != "p02"}


@pytest.mark.parametrize("pattern", ["day1", "day1/*", "**/day1/", "p0[6-9].png::exclude=p1*"])
@pytest.mark.parametrize("data", ["", "/labels.csv"])
def test_files_can_be_excluded(data, pattern, tmp_path):
    lay_out(tmp_path, BATCHES, {"labels.csv": NAMES})
    assert labels_of(f"{tmp_path}{data}::exclude={pattern}") == dict([*TRUTH.items()][:6])


def test_an_exclusion_must_match(tmp_path):
    with pytest.raises(InputError, match="::exclude=maks matches no file"):
        open_data(f"{lay_out(tmp_path, FOLDERS)}::exclude=maks")


@pytest.mark.parametrize(
    ("name", "contents", "kind"),
    [
        ("1.dcm", b"", "DICOM"),
        ("IM0001", bytes(128) + b"DICM", "DICOM"),
        ("1.NEF", encoded(np.zeros((8, 8), np.uint8), "TIFF"), "camera RAW"),
    ],
)
def test_an_undecodable_image_is_unreadable_and_not_left_out(name, contents, kind, tmp_path):
    images = open_data(write(tmp_path, {name: contents})).images
    with pytest.raises(UnreadableImageError, match=f"{name}: {kind} files cannot be decoded"):
        images.image(0)


@pytest.mark.parametrize("saved_as", ["csv", "xlsx"])
def test_names_that_look_like_formulas_come_back_from_our_own_table(saved_as, tmp_path):
    names = ["-bag", "+ve", "=1", "@home", "'-quoted", "'90s"]
    truth = {f"-{number}": name for number, name in enumerate(names)}
    paths = [f"{stem}.png" for stem in truth]
    table = write(tmp_path, paths) / "review.csv"
    with write_rows(table, {"path": "string", "label": "string"}) as append:
        append(path=paths, label=names)
    if saved_as == "xlsx":
        rows = csv.reader(table.read_text().splitlines())
        table = table.with_suffix(".xlsx")
        table.write_bytes(workbook("\n".join(map(",".join, rows))))
    assert labels_of(table) == truth


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv.gz": b"\x1f\x8b"},
        {"labels.dat": NAMES},
        {f"{stem}.txt": label for stem, label in TRUTH.items()},
        {
            f"{name}.txt": "".join(f"{stem}.png\n" for stem in TRUTH if TRUTH[stem] == name)
            for name in CLASSES
        },
    ],
    ids=["compressed", "another suffix", "a file for each image", "a list for each class"],
)
def test_labels_in_a_form_that_is_not_read_stop_the_reading(files, tmp_path):
    lay_out(tmp_path, BATCHES, files)
    assert remedies(tmp_path, "CSV file of path,label")


@pytest.mark.parametrize("cell", ["#N/A", "N/A", "NaN"])
def test_a_failed_formula_or_a_missing_value_is_no_class(cell, tmp_path):
    lay_out(tmp_path, BATCHES, {"a.csv": NAMES.replace("p02.png,fox", f"p02.png,{cell}")})
    assert labels_of(tmp_path) == {stem: TRUTH[stem] for stem in TRUTH if stem != "p02"}


def test_a_folder_called_sample_is_not_taken_for_the_bundled_images(tmp_path, monkeypatch):
    lay_out(tmp_path / "sample", FOLDERS)
    monkeypatch.chdir(tmp_path)
    own, bundled = remedies("sample")
    assert labels_of(own) == TRUTH
    assert open_data(open_data(bundled).spec).name == "sample"


def test_queries_need_no_clear_labels(tmp_path):
    assert len(open_queries(lay_out(tmp_path, *REFUSED["YOLO"]), None)) == len(TRUTH)


def test_folders_and_text_tables_need_no_arrow(tmp_path):
    script = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "from trunkhub.data.resolver import open_images\n"
        "print(*open_images(sys.argv[1], None)[1].classes)"
    )
    data = lay_out(tmp_path, BATCHES, {"labels.tsv": NAMES.replace(",", "\t")})
    printed = subprocess.check_output([sys.executable, "-c", script, data], text=True)
    assert tuple(printed.split()) == CLASSES


@st.composite
def layouts(draw):
    """The true labels lie in the folders, in a table or in both, among things that may mislead."""
    levels = draw(st.lists(st.sampled_from(["{label}", "day{half}", "images"]), unique=True))
    folder = "".join(f"{level}/" for level in levels)
    files = {}
    if "{label}" not in levels or draw(st.booleans()):
        image = draw(st.sampled_from([folder, "", "C:/old/" + folder])) + "{stem}"
        columns = {
            draw(st.sampled_from(["path", "id", "photo"])): image
            + draw(st.sampled_from(["", ".png"])),
            draw(st.sampled_from(["label", "Class", "dx"])): "{label}",
            **draw(st.sampled_from([{}, {"camera": "day{half}"}, {"patient": "x{pair}"}])),
        }
        order = draw(st.permutations(list(columns)))
        separator = draw(st.sampled_from([",", ";", "\t", " ", "    "]))
        header = separator.join(order) if draw(st.booleans()) else ""
        text = lines(header, separator.join(columns[heading] for heading in order))
        name = draw(st.sampled_from(["a.csv", "labels/a.csv", "meta/v1/a.txt", "a.xlsx"]))
        files[name] = workbook(text.replace(separator, ",")) if name == "a.xlsx" else text
    masks = draw(st.sampled_from([None, folder + "{stem}_mask.png", folder + "masks/{stem}.png"]))
    if draw(st.booleans()):
        files["no_label/extra.png"] = image_for("extra.png")
    return folder + "{stem}.png", files, masks


def can_be_settled(data, steps=3):
    """Tell whether following the choices of one refusal after another can give the true labels."""
    try:
        return labels_of(data) == TRUTH
    except InputError as refusal:
        choices = [shlex.split(line)[0] for line in str(refusal).splitlines()[1:]]
    return steps > 0 and any(can_be_settled(choice, steps - 1) for choice in choices)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(layouts())
def test_any_layout_opens_with_its_true_labels_or_is_refused(tmp_path_factory, layout):
    place, files, masks = layout
    root = lay_out(tmp_path_factory.mktemp("layout"), place, files)
    if masks:
        lay_out(root, masks, contents=lambda _: MASK)
    try:
        labels = labels_of(root)
    except InputError:
        # Refusing everything must not pass, so the choices have to lead to the truth.
        assert can_be_settled(root)
    else:
        assert labels == TRUTH
