"""A model from `fit`, as the hub loads, describes and publishes it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import trunkhub
from tests.hub.helpers import snippets
from trunkhub_export import load_extractor

REPO = "acme/wardrobe"
FORMAT_2 = Path(__file__).parents[1] / "stored" / "fit-1" / "fit" / "model"
"""An earlier release's model, whose adapter lies in timm's classifier layer."""


@pytest.mark.parametrize("options", [{}, {"num_classes": 0}])
def test_create_model_keeps_an_adapter_that_lies_in_the_last_layer(options, photo):
    model = trunkhub.create_model(FORMAT_2, pretrained=True, **options).eval()
    with torch.no_grad():
        embedding = model(trunkhub.create_transform(model)(photo)[None])
    exported = load_extractor(FORMAT_2 / "exports" / "model.onnx")([photo])
    np.testing.assert_allclose(embedding, exported, atol=1e-3)


def test_the_card_of_such_a_model_warns_of_plain_timm(tmp_path):
    folder = shutil.copytree(FORMAT_2, tmp_path / "model")
    assert "drop the adapter" in trunkhub.write_card(folder).read_text()


def test_an_adapter_in_the_pooling_needs_format_3(fitted):
    provenance = json.loads((fitted.model / "config.json").read_text())["trunkhub"]
    assert provenance["format"] == 3


@pytest.mark.parametrize("library", ["timm", "transformers", "onnxruntime"])
def test_the_cards_snippet_gives_the_embedding(library, fitted, photo, tmp_path, monkeypatch):
    folder = shutil.copytree(fitted.model, tmp_path / "model")
    shutil.copy(photo, folder)
    monkeypatch.chdir(folder)
    (snippet,) = (each for each in snippets(fitted.card.read_text()) if library in each)
    names = {}
    exec(snippet, names)
    np.testing.assert_allclose(names["features"], load_extractor(fitted.onnx)([photo]), atol=1e-3)


@pytest.mark.parametrize("private", ["split.npz", "held_out.npz", "trained_on.npy"])
def test_push_keeps_the_records_of_single_images_at_home(private, fitted):
    assert (fitted.model / private).is_file()
    assert private not in trunkhub.push(fitted.model, REPO, dry_run=True).files


def test_a_pushed_model_predicts_as_its_folder_does(fitted, client, photo):
    assert client("push", fitted.model, REPO).code == 0
    local = client("predict", fitted.model, photo, "--json")
    pushed = client("predict", f"hf-hub:{REPO}", photo, "--json")
    assert pushed.code == 0, pushed.err
    assert pushed.out == local.out
