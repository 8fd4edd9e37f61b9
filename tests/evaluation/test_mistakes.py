"""What goes wrong: each image's prediction, confusion, doubtful labels, and missing panels."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

import trunkhub_eval as ev
from trunkhub import InputError
from trunkhub.formats.rows import without_formula_guard, write_rows
from trunkhub_eval.metrics.labels import suspect_labels


@pytest.mark.parametrize("protocol", [ev.classify, ev.knn, ev.linear])
def test_predictions_and_confusion_agree_with_scikit_learn(protocol, extractor, clothes, tmp_path):
    result = protocol(extractor, clothes, predictions=tmp_path / "rows.parquet")
    rows = pq.read_table(tmp_path / "rows.parquet").to_pydict()
    assert [path.split("/")[1] for path in rows["path"]] == rows["label"]
    assert 100 * np.mean(np.equal(rows["label"], rows["prediction"])) == result.metrics["top1"]
    matrix = result.details["confusion_matrix"]
    expected = confusion_matrix(rows["label"], rows["prediction"], labels=matrix["classes"])
    assert np.array(matrix["counts"])[:, :-1].tolist() == expected.tolist()
    one, other = result.details["confused_pairs"][0]
    assert one["mistaken"] + other["mistaken"] == np.triu(expected + expected.T, 1).max()
    assert {rows["label"][image] for image in one["images"]} == {one["class"]}


@pytest.mark.parametrize("protocol", [ev.retrieval, ev.geometry, ev.fewshot])
def test_other_protocols_refuse_to_write_predictions(protocol, extractor, clothes, tmp_path):
    with pytest.raises(InputError, match="no prediction for each image"):
        protocol(extractor, clothes, predictions=tmp_path / "rows.csv")


@given(st.text(st.sampled_from("=+-@\t\r\n,\"' aé"), min_size=1, max_size=6))
def test_a_csv_cell_keeps_its_text_and_is_no_formula(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("cell") / "cell.csv"
    with write_rows(path, {"name": "string", "score": "double"}) as append:
        append(name=[text], score=[-0.5])
    with path.open(newline="", encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert not row["name"].startswith(tuple("=+-@\t\r"))
    assert without_formula_guard(row["name"]) == text
    assert row["score"] == "-0.5"


def test_a_model_without_a_head_rejects_by_similarity(extractor, clothes, arrays):
    result = ev.openset(extractor, clothes, known="bag,sneaker")
    train, labels = arrays["train"]
    test, truth = arrays["test"]
    means = [normalize(train[labels == k]).mean(axis=0) for k in (0, 2)]
    expected = 100 * roc_auc_score(truth % 2 == 0, cosine_similarity(test, means).max(axis=1))
    assert result.metrics["auroc"] == pytest.approx(expected, abs=5)  # a fifth sets the threshold
    headless = ev.openset(extractor.with_head(None), clothes)
    assert headless.settings == result.settings
    assert headless.metrics == result.metrics
    assert "Every other class counts as known" in headless.data.notes[0]


def test_planted_wrong_labels_are_found_and_no_others(blobs):
    features, truth = blobs(300, 20, 6, spread=0.3)
    labels = truth.copy()
    labels[:5] = (truth[:5] + 1) % 6
    rows, others = suspect_labels(features - 3, labels)
    assert sorted(rows) == [0, 1, 2, 3, 4]
    assert others.tolist() == truth[rows].tolist()
    assert not len(suspect_labels(features - 3, truth)[0])


def test_the_report_names_a_misfiled_photo_and_says_why_a_panel_is_missing(
    extractor, own_clothes, tmp_path
):
    shutil.move(
        sorted(own_clothes.glob("train/trouser/*"))[0], own_clothes / "train/sneaker/stray.png"
    )
    results = [
        ev.knn("resnet18.ce_fashion_mnist", own_clothes),
        ev.geometry(extractor, own_clothes),
    ]
    page = BeautifulSoup(ev.report(results, tmp_path / "r.html").read_text(), "html.parser")
    assert (
        page.select_one(".file").parent.text == "sneakerlooks like trousertrain/sneaker/stray.png"
    )
    assert "because it has no result of knn (k=20) on clothes" in page.text
