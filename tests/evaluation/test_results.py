"""The stored form of a result."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkhub import InputError, Result, read_result
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.results import (
    DataRecord,
    Outcomes,
    store_result,
    stored_results,
    waiting_results,
)

RESULT = Result(
    protocol="linear",
    protocol_version=1,
    model="m",
    weights_hash="abc",
    runtime="onnx",
    data=DataRecord(name="../猫", fingerprint="f", num_classes=2, sizes={"test": 3}),
    metrics={"top1": 50.0},
)


@given(st.lists(st.integers(0, 300), min_size=1, max_size=200))
def test_outcomes_come_back_as_they_went_in(correct):
    assert Outcomes.pack(correct, metric="top1", cases="", out_of=300).unpack() == correct


def test_outcomes_take_about_two_bits_an_image():
    correct = [pow(3, index, 1_000_003) % 4 > 0 for index in range(10_000)]
    assert len(Outcomes.pack(correct, metric="top1", cases="").correct) < 2500


@pytest.mark.parametrize(
    "change", [{"correct": "AAAA"}, {"correct": "é"}, {"count": 9}, {"count": 1}]
)
def test_damaged_outcomes_are_refused(change):
    outcomes = Outcomes.pack([1, 0, 1], metric="top1", cases="").model_copy(update=change)
    with pytest.raises(InputError, match="outcomes"):
        outcomes.unpack()


def test_a_repeat_replaces_its_file_and_any_other_question_does_not(tmp_path):
    changes = [{}, {"metrics": {"top1": 1.0}}, {"variant": "int8"}, {"settings": {"split": "val"}}]
    paths = [store_result(RESULT.model_copy(update=change), tmp_path) for change in changes]
    assert paths[0] == paths[1]
    assert {path.parent for path in paths} == {tmp_path / "results"}
    assert len(stored_results(tmp_path, ModelIdentity("abc", None))) == 3
    assert stored_results(tmp_path, ModelIdentity("other weights", None)) == []


def test_results_of_a_model_without_a_folder_wait_in_the_cache(tmp_path):
    assert [store_result(RESULT, None)] == waiting_results("abc")
    assert stored_results(tmp_path, ModelIdentity("abc", None)) == [RESULT]


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "upgrade"), ({"metrics": 3}, "not a result")]
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, message):
    path = tmp_path / "result.json"
    path.write_text(json.dumps(RESULT.model_dump() | change))
    with pytest.raises(InputError, match=message):
        read_result(path)
