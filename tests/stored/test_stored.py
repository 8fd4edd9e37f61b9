"""What each release stored still opens, whole. `make.py` wrote the folders beside this file."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import trunkhub
import trunkhub_eval
from trunkhub.formats.split import read_split
from trunkhub_export import embed, load_extractor
from trunkhub_serve import Gallery, load_predictor
from trunkhub_train import calibrate, train
from trunkhub_train.fitting.folder import FitFolder


@pytest.fixture(params=sorted(Path(__file__).parent.glob("release-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize(
    "model", ["", "exports/model.onnx", "exports/model.pt", "exports/model.pt2"]
)
def test_models_give_the_stored_embeddings_of_the_packed_images(model, stored):
    images = trunkhub.open_data(stored / "pack").images
    extractor = load_extractor(stored / "run" / "model" / model)
    found = extractor([images.read(row) for row in range(len(images))])
    table = pq.read_table(stored / "embeddings.parquet")
    assert table["path"].to_pylist() == list(images.paths())
    assert found == pytest.approx(np.stack(table["embedding"].to_numpy()), abs=1e-4)
    assert found == pytest.approx(np.load(stored / "embeddings.npy"), abs=1e-4)


def test_embed_repeats_the_stored_embeddings(stored):
    before = np.load(stored / "embeddings.npy")
    again = embed(stored / "run", stored / "pack", stored / "embeddings.npy", overwrite=True)
    assert np.load(again) == pytest.approx(before, abs=1e-4)


def test_a_result_is_read_and_still_true(stored):
    (file,) = stored.glob("run/model/results/classify-*.json")
    assert trunkhub.read_result(file).key[:8] in file.name
    card = trunkhub.write_card(stored / "run").read_text("utf-8")
    old, new = trunkhub.read_result(file), trunkhub_eval.classify(stored / "run", stored / "pack")
    assert old.question == new.question
    assert old.outcomes.unpack() == new.outcomes.unpack()
    assert f"{old.metrics['top1']:.1f}" in card


def test_a_run_resumes_from_its_recipe_and_checkpoint(stored, caplog):
    run = stored / "run"
    finished = trunkhub.create_model(run, pretrained=True).state_dict()
    shutil.rmtree(run / "model")
    folder = train(run / "recipe.yaml", data=stored / "pack", out=run)
    assert "Resuming" in caplog.text
    for name, tensor in trunkhub.create_model(folder, pretrained=True).state_dict().items():
        assert tensor.numpy() == pytest.approx(finished[name].numpy(), abs=0.02), name


def test_a_catalog_file_names_its_model_and_results(stored, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_CATALOG", str(stored / "catalog.yaml"))
    (entry,) = trunkhub.list_catalog("*.photos")
    (file,) = stored.glob("run/model/results/classify-*.json")
    assert entry["results"][0]["metrics"] == trunkhub.read_result(file).metrics
    assert load_extractor(entry["name"]).weights_hash == entry["weights_hash"]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("fit-*")), ids=lambda path: path.name)
def stored_fit(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


@pytest.fixture(scope="module")
def queries():
    return trunkhub.open_data("sample::classes=0:3").split("test").subset(np.arange(12))


@pytest.mark.parametrize("model", ["fit", "fit/model/exports/model.onnx", "gallery"])
def test_a_fitted_model_and_a_gallery_predict_as_they_did(model, stored_fit, queries):
    expected = pq.read_table(stored_fit / f"{model.partition('/')[0]}.parquet").to_pydict()
    found = load_predictor(stored_fit / model)([queries.read(row) for row in range(12)])
    assert [each.label for each in found] == expected["label"]
    assert [each.score for each in found] == pytest.approx(expected["score"], abs=1e-3)
    if "probability" in expected:
        probabilities = [each.probability for each in found]
        assert probabilities == pytest.approx(expected["probability"], abs=1e-3)


def test_a_gallery_finds_its_own_image(stored_fit, queries):
    (result,) = Gallery(stored_fit / "gallery").search(queries.read(3))
    assert result.matches[0].path == queries.path(3)


def test_a_run_of_fit_shows_its_result(stored_fit):
    assert "chosen" in str(FitFolder(stored_fit / "fit").result)


def test_a_run_of_fit_keeps_its_split_and_its_held_out_answers(tmp_path):
    run = shutil.copytree(Path(__file__).with_name("fit-2") / "fit", tmp_path / "run")
    head = load_extractor(run).head
    assert head.decision.alarm_classes == (1, 2)
    again = calibrate(run, normal=head.classes[0], miss_cost=5)
    assert again.test["defects"] + again.test["normal"] == 40
    assert sorted(set(read_split(run / "model").sides)) == ["test", "train"]
