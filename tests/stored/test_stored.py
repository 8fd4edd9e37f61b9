"""What each release stored still opens, whole. `make.py` wrote the folders beside this file."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import trunkhub
import trunkhub_eval
from trunkhub_export import embed, load_extractor
from trunkhub_train import train


@pytest.fixture(params=sorted(Path(__file__).parent.glob("release-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("model", ["", "exports/model.onnx", "exports/model.pt"])
def test_models_give_the_stored_embeddings_of_the_packed_images(model, stored):
    images = trunkhub.open_data(stored / "pack").images
    extractor = load_extractor(stored / "run" / "model" / model)
    found = extractor([images.read(row) for row in range(len(images))])
    table = pq.read_table(stored / "embeddings.parquet")
    assert table["path"].to_pylist() == list(images.paths())
    assert found == pytest.approx(np.stack(table["embedding"].to_numpy()), abs=1e-4)
    assert found == pytest.approx(np.load(stored / "embeddings.npy"), abs=1e-4)


def test_embed_knows_its_own_files(stored):
    before = np.load(stored / "embeddings.npy")
    again = embed(stored / "run", stored / "pack", stored / "embeddings.npy")
    assert np.load(again) == pytest.approx(before, abs=1e-4)


def test_a_result_is_read_and_still_true(stored):
    (file,) = stored.glob("run/model/results/classify-*.json")
    old, new = trunkhub.read_result(file), trunkhub_eval.classify(stored / "run", stored / "pack")
    assert (old.key, old.outcomes.unpack()) == (new.key, new.outcomes.unpack())
    assert f"{old.metrics['top1']:.1f}" in trunkhub.write_card(stored / "run").read_text("utf-8")


def test_a_run_resumes_from_its_recipe_and_checkpoint(stored, caplog):
    run = stored / "run"
    finished = trunkhub.create_model(run, pretrained=True).state_dict()
    shutil.rmtree(run / "model")
    folder = train(run / "recipe.yaml", data=stored / "pack", out=run)
    assert "Resuming" in caplog.text
    for name, tensor in trunkhub.create_model(folder, pretrained=True).state_dict().items():
        assert tensor.numpy() == pytest.approx(finished[name].numpy(), abs=0.02), name
