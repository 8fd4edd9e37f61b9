"""A source's own groups, from any source that has columns."""

import json

import pytest

from tests.data.making import image_for, parquet, tar, write
from trunkhub import InputError, open_data

NAMES = [f"{number}.png" for number in range(36)]
LESIONS = [number // 3 for number in range(36)]
PATIENTS = [lesion // 2 for lesion in LESIONS]
LABELS = [("mole", "wart")[lesion % 2] for lesion in LESIONS]


def source(kind, root, **columns):
    columns = {"label": LABELS, **columns}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if kind == "parquet":
        return write(root, {"a.parquet": parquet(NAMES, **columns)})
    if kind == "tar":
        files = {name: image_for(name) for name in NAMES}
        files |= {f"{at}.json": json.dumps(row).encode() for at, row in enumerate(rows)}
        return write(root, {"a.tar": tar(files)})
    rows = [{"path": name, **row} for name, row in zip(NAMES, rows, strict=True)]
    if kind == "jsonl":
        lines = map(json.dumps, rows)
    else:
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    return write(write(root, NAMES), {f"a.{kind}": "\n".join(lines)})


@pytest.fixture(params=["csv", "jsonl", "parquet", "tar"])
def kind(request):
    return request.param


def groups_of(data):
    return open_data(data).images.groups.tolist()


def test_an_option_names_the_column(kind, tmp_path):
    data = source(kind, tmp_path, spot=LESIONS, group=PATIENTS)
    assert groups_of(f"{data}::group=spot") == LESIONS


def test_a_column_that_names_objects_is_used(kind, tmp_path):
    assert groups_of(source(kind, tmp_path, lesion_id=LESIONS)) == LESIONS


def test_an_unknown_identifier_is_asked_about(kind, tmp_path):
    data = source(kind, tmp_path, rig_id=LESIONS)
    with pytest.raises(InputError, match=r"(?s)::group=rig_id.*::group=none"):
        open_data(data)


def test_groups_can_be_declined(kind, tmp_path):
    data = source(kind, tmp_path, rig_id=LESIONS, group=PATIENTS)
    assert set(groups_of(f"{data}::group=none")) == {-1}


def test_a_wrong_column_is_refused(kind, tmp_path):
    with pytest.raises(InputError, match="'patiant'"):
        open_data(f"{source(kind, tmp_path, patient=PATIENTS)}::group=patiant")


def test_the_column_that_holds_the_others_is_used(tmp_path):
    assert groups_of(source("csv", tmp_path, lesion=LESIONS, PatientID=PATIENTS)) == PATIENTS


def test_columns_that_cross_are_asked_about(tmp_path):
    data = source("csv", tmp_path, lesion=LESIONS, session=[at % 6 for at in range(36)])
    with pytest.raises(
        InputError, match=r"(?s)values of (lesion and session|session and lesion) repeat"
    ):
        open_data(data)


@pytest.mark.parametrize("values", [range(36), [7] * 36, [len(set(name + "t")) for name in LABELS]])
def test_an_identifier_that_tells_no_objects_apart_is_no_group(values, tmp_path):
    assert set(groups_of(source("csv", tmp_path, sample_id=list(values)))) == {-1}


def test_a_sampled_split_keeps_the_objects_whole(tmp_path):
    data = open_data(source("csv", tmp_path, lesion_id=LESIONS))
    train, test = ({LESIONS[row] for row in data.split(name).rows} for name in ("train", "test"))
    assert train.isdisjoint(test)


def test_folders_have_no_column_to_name(tmp_path):
    with pytest.raises(InputError, match="::group=patient does not apply"):
        open_data(f"{write(tmp_path, ['a/1.png', 'b/2.png'])}::group=patient")
