"""From a fitted model to a decision: probabilities, rules, review, heat maps and comparisons."""

import csv
import json
import re
import shutil

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import trunkhub_eval as ev
from tests.data.making import encoded, scene, write
from tests.training.test_fit import BUNDLED, write_garments
from trunkhub import InputError, open_data
from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.trained_on import trained_on
from trunkhub_export import export, load_extractor
from trunkhub_serve import heat_map, load_predictor, predict
from trunkhub_train import calibrate, fit, review
from trunkhub_train.deciding.rules import cheapest_threshold, recall_threshold, sure_threshold
from trunkhub_train.fitting import closing

CLASSES = {"coat": "Coat", "shirt": "Shirt", "pullover": "Pullover", "bag": "Bag"}


def fit_without_export(data, out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(closing, "export", lambda *_, **__: None)
        return fit(data, out, **{"init": BUNDLED, "time": 0} | options)


@pytest.fixture(scope="module")
def tops(tmp_path_factory):
    """Images that the bundled model has not trained on, in classes that it confuses."""
    counts = {folder: (name, 120) for folder, name in CLASSES.items()}
    return write_garments(tmp_path_factory.mktemp("data") / "tops", counts, "test")


@pytest.fixture(scope="module")
def finished(tops, tmp_path_factory):
    return fit(tops, tmp_path_factory.mktemp("runs") / "run", init=BUNDLED, time=0)


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.run, tmp_path / "run")


@pytest.fixture(scope="module")
def test_photos(finished, tops, tmp_path_factory):
    table = tmp_path_factory.mktemp("answers") / "answers.parquet"
    ev.classify(finished, tops, predictions=table, out=table.with_suffix(".json"))
    return pq.read_table(table).to_pydict()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_score_and_probability_mean_the_same_in_predict_and_eval(finished, tops, test_photos):
    found = load_predictor(finished.onnx)([tops / path for path in test_photos["path"]])
    assert [each.score for each in found] == pytest.approx(test_photos["score"], abs=0.01)
    assert [e.probability for e in found] == pytest.approx(test_photos["probability"], abs=0.03)


def test_probabilities_are_right_on_average(test_photos):
    accuracy = np.mean(np.equal(test_photos["label"], test_photos["prediction"]))
    assert np.mean(test_photos["probability"]) == pytest.approx(accuracy, abs=0.07)


def test_people_are_shown_probabilities_that_add_up(finished, tops):
    (answer,) = load_predictor(finished.onnx)(next(tops.glob("coat/*")))
    assert sum(each.probability for each in answer.top) == pytest.approx(1, abs=1e-4)
    assert f"{answer.label} {answer.probability:.0%}" in str(answer)


def test_a_precision_rule_is_followed_by_the_export(run, tops, test_photos, tmp_path):
    result = calibrate(run, precision=0.9)
    onnx = shutil.copy(run / "model/exports/model.onnx", tmp_path / "moved.onnx")
    found = load_predictor(onnx)([tops / path for path in test_photos["path"]])
    sure = [
        each.label == label
        for each, label in zip(found, test_photos["label"], strict=True)
        if not each.unsure
    ]
    assert 100 * len(sure) / len(found) == pytest.approx(result.test["answered"], abs=2.2)
    assert 100 * np.mean(sure) == pytest.approx(result.test["right"], abs=2.2)
    assert 0 < len(sure) < len(found)
    assert "unsure of" in (run / "report.html").read_text()


def test_a_cost_rule_gives_the_cost_that_predict_has(run, tops, test_photos, cli):
    done = cli("calibrate", run, "--find", "shirt", "--miss-cost", 20, "--json")
    figures = json.loads(done.out)["test"]
    found = load_predictor(run)([tops / path for path in test_photos["path"]])
    raised = np.array([each.label == "shirt" for each in found])
    is_shirt = np.equal(test_photos["label"], "shirt")
    assert figures["missed"] == np.sum(is_shirt & ~raised)
    assert figures["false_alarms"] == pytest.approx(np.sum(raised & ~is_shirt), abs=1)
    assert figures["cost_rejecting_all"] == np.sum(~is_shirt)
    assert figures["cost"] < figures["cost_without_rule"]


def test_reset_removes_the_rule(run):
    calibrate(run, recall=0.9, normal="bag")
    calibrate(run, reset=True)
    assert load_extractor(run / "model/exports/model.onnx").head.decision is None


@pytest.mark.slow
def test_every_export_and_the_sidecar_get_the_rule(run, tops):
    exports = run / "model/exports"
    export(run, exports / "web.onnx", scores=True, sidecar=True)
    for name in ("m.pt", "m.pt2"):
        export(run, exports / name)
    rule = calibrate(run, recall=0.9, find="shirt").rule
    photos = sorted(tops.glob("shirt/*"))[:8]
    expected = [each.probability for each in load_predictor(run)(photos)]
    for name in ("m.pt", "m.pt2", "web.onnx"):
        found = [each.probability for each in load_predictor(exports / name)(photos)]
        assert found == pytest.approx(expected, abs=1e-3)
    assert DecisionRule(**json.loads((exports / "web.json").read_text())["decision"]) == rule

    model = load_extractor(run)
    session = onnxruntime.InferenceSession(exports / "web.onnx", providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: model.preprocessing(photos)}
    scores, probabilities = session.run(["scores", "probabilities"], feed)
    np.testing.assert_allclose(scores, model.head.scores(model(photos)), atol=1e-3)
    np.testing.assert_allclose(probabilities, model.head.probabilities(model(photos)), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--find shrit --miss-cost 5", "no class 'shrit'"),
        ("--precision 0.999", "too few to promise"),
        ("--precision 1", "between 0 and 1"),
        ("--precision 99", "between 0 and 1"),
        ("--find shirt --recall 0.999", "too few to show a recall"),
        ("--miss-cost 5", "--find"),
        ("--normal bag --miss-cost nan", "above 0"),
        ("--find bag --find coat --find shirt --find pullover --miss-cost 2", "every class"),
        ("", "one goal"),
    ],
)
def test_a_bad_goal_is_named_and_changes_nothing(arguments, message, run, cli):
    before = contents(run)
    done = cli("calibrate", run, *arguments.split())
    assert done.code == 2
    assert message in done.err
    assert contents(run) == before


def test_a_model_that_fit_did_not_make_is_refused(model_folder):
    with pytest.raises(InputError, match="no record of its held-out images"):
        calibrate(model_folder, precision=0.9)


def test_a_promised_precision_fails_no_more_often_than_its_confidence_allows():
    """An answer of probability p is right with a chance of p, and p is uniform from 0.6 to 1."""
    rng = np.random.default_rng(0)
    true_precisions = []
    for _ in range(1000):
        probabilities = rng.uniform(0.6, 1, rng.integers(100, 1500))
        is_right = rng.random(len(probabilities)) < probabilities
        try:
            true_precisions.append((1 + sure_threshold(probabilities, is_right, 0.9, 0.95)) / 2)
        except InputError:
            continue
    assert len(true_precisions) > 600
    assert np.sum(np.less(true_precisions, 0.9)) <= 50


def test_a_precision_that_the_surest_answers_miss_is_refused():
    with pytest.raises(InputError, match="no threshold promises"):
        sure_threshold(np.linspace(0, 1, 400), np.arange(400) % 2 == 0, 0.9, 0.95)


@given(st.lists(st.tuples(st.floats(0, 0.99), st.booleans()), min_size=1), st.floats(0.1, 50))
def test_no_threshold_is_cheaper(pairs, miss_cost):
    alarms = np.array([alarm for alarm, _ in pairs]).round(3)
    is_defect = np.array([defect for _, defect in pairs])

    def cost(threshold):
        raised = alarms >= threshold
        return miss_cost * np.sum(is_defect & ~raised) + np.sum(~is_defect & raised)

    assert cost(cheapest_threshold(alarms, is_defect, miss_cost)) == min(map(cost, [*alarms, 1]))


def test_a_recall_holds_on_new_defects():
    rng = np.random.default_rng(0)
    recalls = [1 - recall_threshold(rng.random(40), 40, 0.9) for _ in range(500)]
    assert 0.9 <= np.mean(recalls) < 0.96


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    """Returns a run, its photos, and the names of six that lie in a wrong folder."""
    root = tmp_path_factory.mktemp("mislabelled")
    counts = {"-bag": ("Bag", 40), "boot": ("Ankle boot", 40), "trouser": ("Trouser", 40)}
    photos = write_garments(root / "photos", counts, "test")
    moved = sorted(photos.glob("boot/*"))[:6]
    for file in moved:
        file.rename(photos / "trouser" / file.name)
    return fit_without_export(photos, root / "run"), photos, {file.name for file in moved}


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # as Excel saves it
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def test_review_lists_the_wrong_labels_first_and_touches_no_photo(mislabelled, tmp_path):
    result, photos, moved = mislabelled
    before = contents(photos)
    rows = read_table(review(result, out=tmp_path / "review.csv"))
    assert {row["path"].rpartition("/")[2] for row in rows[:6]} == moved
    assert {row["proposed"] for row in rows[:6]} == {"boot"}
    assert len(rows) == 120
    assert contents(photos) == before
    assert (tmp_path / "review.html").read_text().count("<img") >= 6


def test_the_edited_table_is_data_for_the_next_fit(mislabelled, tmp_path):
    result, _, _ = mislabelled
    write_garments(tmp_path, {"new": ("Bag,Sandal", 3)}, "test", skip=50)
    table = review(result, tmp_path / "new", out=tmp_path / "review.csv")
    rows = read_table(table)
    unlabelled = [row for row in rows if row["reason"] == "no label"]
    assert [float(row["doubt"]) for row in unlabelled] == sorted(
        (float(row["doubt"]) for row in unlabelled), reverse=True
    )
    for row in [*rows[:6], unlabelled[-1]]:
        row["label"] = row["proposed"]
    write_table(table, rows)

    again = fit_without_export(table, shutil.copytree(result.run, tmp_path / "run"))
    assert load_extractor(again).head.classes == ("-bag", "boot", "trouser")
    assert again.cross_validated["top1"] > result.cross_validated["top1"] + 3
    assert again.test_images + len(trained_on(again.model)) == 121


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("label", "trousre", "may mean the class 'trouser'"), ("path", "gone.png", "gone.png")],
)
def test_a_mistake_in_the_table_is_named_and_changes_nothing(
    column, value, message, mislabelled, tmp_path
):
    result, _, _ = mislabelled
    table = review(result, out=tmp_path / "review.csv")
    rows = read_table(table)
    rows[0][column] = value
    write_table(table, rows)
    before = contents(result.run)
    with pytest.raises(InputError, match=message):
        fit_without_export(table, result.run)
    assert contents(result.run) == before


def test_review_never_replaces_a_table(mislabelled, tmp_path):
    table = review(mislabelled[0], out=tmp_path / "review.csv")
    with pytest.raises(InputError, match="may hold your corrections"):
        review(mislabelled[0], out=table)


def marked(seed, with_mark):
    """Return a dull picture, and the corner of its white mark."""
    pixels = (0.3 * scene(32, 32, seed) + 40).astype(np.uint8)
    top, left = np.random.default_rng(seed).integers(1, 25, 2)
    pixels[top : top + 7, left : left + 7] |= np.uint8(255 * with_mark)
    return pixels, (top, left)


def share_of_peaks_on_the_mark(tmp_path, labels):
    files = {f"{label}/{n}.png": encoded(marked(n, n % 2)[0]) for n, label in enumerate(labels)}
    predictor = load_predictor(fit_without_export(write(tmp_path / "d", files), tmp_path / "run"))
    hits = []
    for seed in range(1000, 1020):
        pixels, corner = marked(seed, True)
        heat = heat_map(predictor, pixels, "marked")
        peak = 4 * np.array(np.unravel_index(heat.argmax(), heat.shape))  # a cell has 4 px
        hits.append(((peak + 4 > corner) & (peak < np.add(corner, 7))).all())
    return np.mean(hits)


def test_the_heat_peaks_on_a_planted_mark(tmp_path):
    assert share_of_peaks_on_the_mark(tmp_path, ["plain", "marked"] * 60) >= 0.9


def test_the_heat_of_a_model_with_shuffled_labels_does_not(tmp_path):
    labels = np.random.default_rng(0).permutation(["plain", "marked"] * 60)
    assert share_of_peaks_on_the_mark(tmp_path, labels) < 0.9


def test_explain_writes_a_picture_of_each_photo_inside_its_folder(finished, tmp_path):
    write(tmp_path, {"a/x.png": encoded(scene(60, 30)), "b/x.png": encoded(scene(60, 30, 1))})
    write(tmp_path, {"list/photos.csv": "path\n../a/x.png\n../b/x.png\n"})
    predict(finished.onnx, tmp_path / "list/photos.csv", explain=tmp_path / "heat")
    sizes = [Image.open(file).size for file in sorted(tmp_path.glob("heat/*/*.heat.png"))]
    assert sizes == [(60, 30)] * 2


def test_a_model_compared_with_itself_has_not_regressed(finished, tops, cli):
    done = cli("compare", finished.run, finished.onnx, "--data", tops, "--strict")
    assert done.code == 0
    assert "Changed answers: none" in done.out


def test_a_regression_on_one_class_is_listed_and_exits_1(finished, run, tops, cli):
    calibrate(run, find="shirt", miss_cost=10_000)
    config = json.loads((run / "model/config.json").read_text())
    config["trunkhub"]["decision"]["alarm_from"] = 1e-4
    (run / "model/config.json").write_text(json.dumps(config))
    done = cli("compare", finished.run, run, "--data", tops, "--strict", "--json")
    comparison = json.loads(done.out)
    assert done.code == 1
    assert comparison["images"] == finished.test_images
    assert comparison["worse_classes"][0]["beyond_noise"]
    assert {each["new"] for each in comparison["changed"]} == {"shirt"}
    assert cli("compare", finished.run, run, "--data", tops).code == 0


def test_a_refused_precision_names_one_that_holds():
    probabilities = np.linspace(1, 0, 200)
    is_right = np.arange(200) % 12 != 3
    with pytest.raises(InputError, match="which holds") as refusal:
        sure_threshold(probabilities, is_right, 0.99, 0.95)
    offered = float(re.search(r"ask for ([\d.]+),", str(refusal.value))[1])
    assert (
        is_right[probabilities >= sure_threshold(probabilities, is_right, offered, 0.95)].mean()
        > offered
    )


def test_where_the_images_leave_a_gap_a_costly_miss_lowers_the_threshold():
    alarms = np.array([0.001, 0.002, 0.9, 0.95])
    assert cheapest_threshold(alarms, alarms > 0.5, miss_cost=4) == pytest.approx(0.2)


def test_the_report_eval_and_a_refit_each_tell_of_an_alarm_rule(run, tops):
    calibrate(run, find="shirt", miss_cost=20)
    assert "The figures above are without it" in (run / "report.html").read_text("utf-8")
    assert "follows the model's rule" in ev.classify(run, tops).data.notes[-1]
    assert "The earlier model had a rule to find shirt" in str(
        fit_without_export(tops, run, seed=1)
    )


def test_heat_maps_among_the_photos_are_no_data(finished, tmp_path):
    write(tmp_path, {"a/x.png": encoded(scene(60, 30))})
    predict(finished.onnx, tmp_path / "a/x.png", explain=tmp_path / "a")
    assert len(list(tmp_path.glob("a/*"))) == 2
    assert list(open_data(tmp_path).images.paths()) == ["a/x.png"]
