"""Probabilities and decision rules: in Python, files, the service, and exports with a sidecar."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from bs4 import BeautifulSoup
from safetensors.numpy import load_file
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.preprocessing import normalize

import trunkhub
from tests.hub.helpers import edit_config, snippets
from tests.serving.running import client_of, uploads
from trunkhub_export import accelerate, export, load_extractor
from trunkhub_serve import build_gallery, load_predictor, predict

STANDALONE_PAGE = Path(__file__).parents[2] / "docs/export-standalone.md"


@pytest.fixture(scope="module")
def plain_answers(fitted, queries):
    return load_predictor(fitted.onnx)(queries, top=7)


@pytest.fixture(scope="module")
def rule(plain_answers):
    """A rule that changes some answers, and leaves some to a person."""
    alarms = [probability_of(each, "bag") + probability_of(each, "coat") for each in plain_answers]
    return {
        "goal": "find bags and coats",
        "alarm_classes": [0, 2],
        "alarm_from": float(np.quantile(alarms, 0.4)),
        "sure_from": float(np.median([each.probability for each in plain_answers])),
    }


@pytest.fixture(scope="module")
def with_rule(fitted, rule, wardrobe, tmp_path_factory):
    """An export with scores and a sidecar, of the fitted model with that rule."""
    folder = tmp_path_factory.mktemp("rule")
    model = shutil.copytree(fitted.model, folder / "model")
    edit_config(model, {"decision": rule})
    export(model, folder / "m.onnx", scores=True, sidecar=True, data=wardrobe)
    return folder / "m.onnx"


def probability_of(prediction, label):
    return next(each.probability for each in prediction.top if each.label == label)


@pytest.mark.parametrize("runtime", ["eager", "onnx", "openvino"])
def test_a_fitted_head_computes_what_its_stored_arrays_say(runtime, fitted, queries):
    extractor = load_extractor(fitted.model if runtime == "eager" else fitted.onnx, device="cpu")
    head = accelerate(extractor, runtime=runtime).head
    stored = load_file(fitted.model / "classes.safetensors")
    embeddings = extractor(queries)
    unit = normalize(embeddings.astype(np.float64))

    logits = unit @ stored["weight"].T + stored["bias"]
    np.testing.assert_allclose(head.probabilities(embeddings), softmax(logits, axis=1), atol=1e-4)
    np.testing.assert_allclose(
        head.scores(embeddings), unit @ normalize(stored["means"]).T, 0, 1e-5
    )
    np.testing.assert_array_equal(head.means, stored["means"])


def test_an_export_of_a_fitted_model_has_format_3(fitted):
    session = onnxruntime.InferenceSession(fitted.onnx, providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["trunkhub"])["format"] == 3


def test_classes_are_listed_by_probability(plain_answers):
    for answer in plain_answers:
        probabilities = [each.probability for each in answer.top]
        assert probabilities == sorted(probabilities, reverse=True)
        assert sum(probabilities) == pytest.approx(1, abs=1e-5)
        assert answer.probability == probabilities[0]


def test_people_are_shown_the_probability(plain_answers):
    answer = plain_answers[0]
    assert f"{answer.label} {answer.probability:.0%}" in str(answer)


def test_without_a_rule_no_answer_is_called_sure_or_unsure(plain_answers):
    assert "unsure" not in plain_answers.to_json()


def test_a_rule_chooses_the_label_and_what_is_unsure(with_rule, rule, plain_answers, queries):
    answers = load_predictor(with_rule)(queries)
    for answer, plain in zip(answers, plain_answers, strict=True):
        alarm = probability_of(plain, "bag") + probability_of(plain, "coat")
        raises_alarm = alarm >= rule["alarm_from"]
        allowed = [each for each in plain.top if (each.label in ("bag", "coat")) == raises_alarm]
        assert answer.label == allowed[0].label
        assert answer.top[0].label == answer.label
        assert answer.unsure == (answer.probability < rule["sure_from"])
        assert answer.known == plain.known
    assert [each.label for each in answers] != [each.label for each in plain_answers]
    assert {each.unsure for each in answers} == {False, True}


def test_a_table_has_the_new_columns_last(with_rule, wardrobe, tmp_path):
    predict(with_rule, wardrobe, split="test", top=2, out=tmp_path / "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert list(rows[0]) == [
        *("path", "label", "score", "known", "label_2", "score_2"),
        *("probability", "probability_2", "unsure"),
    ]
    for row, answer in zip(rows, predict(with_rule, wardrobe, split="test"), strict=True):
        assert float(row["probability"]) == answer.probability
        assert float(row["probability_2"]) == answer.top[1].probability
        assert row["unsure"].lower() == str(answer.unsure).lower()


def test_the_service_follows_the_rule_and_names_it(with_rule, rule, queries):
    with client_of(load_extractor(with_rule)) as client:
        served = client.post("/predict", files=uploads(*queries)).json()["predictions"]
        assert client.get("/model").json()["decision"] == rule["goal"]
    for answer, expected in zip(served, load_predictor(with_rule)(queries), strict=True):
        assert answer["label"] == expected.label
        assert answer["unsure"] == expected.unsure
        assert answer["probability"] == pytest.approx(expected.probability, abs=1e-4)


def test_the_manuals_steps_give_the_answer_of_predict(with_rule, queries):
    (code,) = snippets(STANDALONE_PAGE.read_text(), "py")
    manual = {}
    exec(code, manual)
    sidecar = json.loads(with_rule.with_suffix(".json").read_text())
    assert sidecar["format"] == 2
    session = onnxruntime.InferenceSession(with_rule, providers=["CPUExecutionProvider"])
    batch = trunkhub.Preprocessing(**sidecar["preprocessing"])(queries)
    scores, probabilities = session.run(["scores", "probabilities"], {"images": batch})

    for row, expected in enumerate(load_predictor(with_rule)(queries)):
        assert manual["answer"](scores[row], probabilities[row], sidecar) == {
            "label": expected.label,
            "probability": pytest.approx(expected.probability, abs=1e-4),
            "known": expected.known,
            "unsure": expected.unsure,
        }


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_fitted_model_passes_the_check_in_a_lower_precision(
    precision, fitted, wardrobe, plain_answers, queries, tmp_path
):
    result = export(
        fitted.model, tmp_path / "m.onnx", scores=True, data=wardrobe, **{precision: True}
    )
    assert result.settings["precision"] == precision
    answers = load_predictor(tmp_path / "m.onnx")(queries)
    changed = [a.label != b.label for a, b in zip(answers, plain_answers, strict=True)]
    assert sum(changed) <= 1


def test_a_gallerys_scale_fits_its_held_out_images_best(plain_onnx, wardrobe, tmp_path):
    files = sorted(wardrobe.glob("train/*/*"))
    build_gallery(plain_onnx, wardrobe / "train", tmp_path / "g")
    vectors = normalize(load_extractor(plain_onnx)(files).astype(np.float64))
    _, labels = np.unique([file.parent.name for file in files], return_inverse=True)

    cosines = []
    for row, vector in enumerate(vectors):
        others = np.arange(len(files)) != row
        means = [vectors[others & (labels == label)].mean(axis=0) for label in range(7)]
        cosines.append(normalize(means) @ vector)

    def held_out_loss(scale):
        return -log_softmax(scale * np.array(cosines), axis=1)[range(len(files)), labels].mean()

    best_scale = minimize_scalar(held_out_loss, bounds=(0.1, 1e4), method="bounded").x
    head = load_predictor(tmp_path / "g").head
    assert np.linalg.norm(head.weight[0]) == pytest.approx(best_scale, rel=0.1)


def test_the_page_of_matches_marks_those_of_another_class(built, wardrobe, tmp_path, cli):
    arguments = ["--split", "test", "--html", tmp_path / "m.html", "--json"]
    results = json.loads(cli("search", built, wardrobe, *arguments).out)["results"]
    rows = BeautifulSoup((tmp_path / "m.html").read_text(), "html.parser").select("div")
    for row, result in zip(rows, results, strict=True):
        label = result["path"].split("/")[1]
        query, *matches = row.select("figure")
        assert f"Query {label}" in query.text
        is_marked = ["(another class)" in match.text for match in matches]
        assert is_marked == [match["label"] != label for match in result["matches"]]
