"""`predict` on models, and the exports that let other languages do the same."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
import timm
import torch
from bs4 import BeautifulSoup
from PIL import Image

import trunkhub
import trunkhub_eval
from tests.hub.helpers import edit_config
from trunkhub.models.config import timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.saving import save_model
from trunkhub_export import export
from trunkhub_serve import load_predictor, predict


def test_scores_are_timms_softmax_and_without_a_threshold_known_is_null(model_folder, queries, cli):
    model = timm.create_model(f"local-dir:{model_folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        scores, outputs = (
            model(transform(Image.open(queries[0]).convert("RGB"))[None])[0].softmax(0).topk(2)
        )
    top = []
    for output, score in zip(outputs, scores.tolist(), strict=True):
        softmax = pytest.approx(score, abs=1e-5)
        label = model.pretrained_cfg["label_names"][output]
        top.append({"label": label, "score": softmax, "probability": softmax})
    done = cli("predict", model_folder, queries[0], "--top", 2, "--json")
    assert json.loads(done.out) == {
        "predictions": [{"path": queries[0].name, **top[0], "known": None, "top": top}]
    }
    assert "There is no threshold" in done.err
    assert "unknown" in cli("predict", model_folder, queries[0], "--threshold", 0.999).out


def test_top1_equals_evaluations_and_the_threshold_is_the_models(fitted, wardrobe, tmp_path):
    found = predict(fitted.onnx, wardrobe, split="test", top=7)
    right = [each.label == each.path.split("/")[1] for each in found]
    assert (
        100 * np.mean(right)
        == trunkhub_eval.classify(fitted.onnx, wardrobe, out=tmp_path / "r.json").metrics["top1"]
    )
    threshold = load_predictor(fitted).threshold
    highest = [max(each.score for each in answer.top) for answer in found]
    assert [each.known for each in found] == [score >= threshold for score in highest]
    stricter = predict(fitted.onnx, wardrobe, split="test", threshold=np.median(highest))
    assert sum(each.known for each in stricter) == 14


def test_paths_bytes_images_and_arrays_agree_and_display(fitted, queries):
    image = Image.open(queries[0])
    found = load_predictor(fitted.onnx)(
        [queries[0], queries[0].read_bytes(), image, np.asarray(image)]
    )
    assert [each.score for each in found] == pytest.approx([found[0].score] * 4, abs=1e-5)
    assert [each.path for each in found] == [str(queries[0]), None, None, None]
    assert len(BeautifulSoup(found._repr_html_(), "html.parser").select("img")) == 4


def test_imagenet_classes_have_readable_names(queries, tmp_path):
    model = timm.create_model("test_resnet")
    model.fc.bias.data[1] = 1e3
    config = timm_config(
        model,
        architecture="test_resnet",
        model_args={},
        preprocessing=preprocessing_of(model),
        label_names=(),
    )
    assert (
        load_predictor(save_model(model, tmp_path / "m", config, name="m"))(queries[0])[0].label
        == "goldfish"
    )


def test_files_hold_the_same_predictions_and_names_stay_text(model_folder, queries, tmp_path, cli):
    edit_config(model_folder, label_names=[f"=1+{k}\x1b[2J<b>" for k in range(4)])
    (tmp_path / "new").mkdir()
    shutil.copy(queries[0], tmp_path / "new/@a.png")
    (tmp_path / "new/broken.png").write_bytes(b"x")
    arguments = ["predict", model_folder, tmp_path / "new", "--top", 9]
    failed = cli(*arguments, "--out", tmp_path / "p.csv")
    assert failed.code == 2
    assert "broken.png" in failed.err
    assert not (tmp_path / "p.csv").exists()
    (expected,) = found = predict(model_folder, tmp_path / "new", skip_unreadable=True)
    assert "\x1b" not in str(found)
    assert "<b>" not in found._repr_html_()
    for name in ("p.csv", "p.parquet"):
        assert cli(*arguments, "--skip-unreadable", "--out", tmp_path / name).code == 0
    (row,) = pq.read_table(tmp_path / "p.parquet").to_pylist()
    assert row["path"] == "@a.png"
    assert row["score"] == expected.score
    assert row["label_4"] == expected.top[3].label
    (row,) = csv.DictReader((tmp_path / "p.csv").read_text().splitlines())
    assert row["path"] == "'@a.png"
    assert row["label"] == f"'{expected.label}"
    assert row["known"] == ""


def test_bad_input(fitted, queries, cli, tmp_path):
    export(fitted.run.parent / "start", tmp_path / "bare.pt", head=False)
    for arguments, message in [
        ([tmp_path / "bare.pt", queries[0]], "has no classes"),
        ([fitted.onnx, tmp_path / "absent.jpg"], "does not exist"),
        ([fitted.onnx, queries[0], "--top", 0], "1 or more"),
        ([fitted.onnx, queries[0], "--threshold", "nan"], "must be a number"),
        ([fitted.onnx, queries[0], "--out", "a.txt"], "must end in .csv or .parquet"),
    ]:
        done = cli("predict", *arguments)
        assert done.code == 2
        assert done.out == ""
        assert message in done.err


def test_onnx_files_and_galleries_need_nothing_that_the_runtime_lacks(plain_onnx, pets, photos):
    """A quick stand-in for `make test-deploy`."""
    code = """
import sys
absent = "torch timm onnx pyarrow yaml scipy sklearn cv2 matplotlib huggingface_hub"
sys.modules.update(dict.fromkeys([*absent.split(), "trunkhub_train", "trunkhub_eval"]))
import trunkhub_export, trunkhub_serve as s, trunkhub_serve.service.app
onnx, gallery, data = sys.argv[1:]
s.add_to_gallery(gallery, data)
assert s.predict(onnx, data) and s.search(gallery, data, html=gallery + ".html")
s.predict(gallery, data, out=gallery + ".csv")
s.build_gallery(onnx, gallery, gallery + "2")
trunkhub_export.embed(onnx, data, gallery + ".npy")
"""
    subprocess.run([sys.executable, "-c", code, plain_onnx, pets, photos], check=True)


@pytest.mark.parametrize("scoring", ["cosine", "max_softmax", "max_sigmoid", "reciprocal"])
def test_an_export_with_scores_and_its_sidecar_predict_without_trunkhub(
    scoring, fitted, model_folder, queries, tmp_path
):
    edit_config(model_folder, {"scoring": scoring})
    model = (
        shutil.copytree(fitted.model, tmp_path / "copy") if scoring == "cosine" else model_folder
    )
    path = tmp_path / ("m.onnx" if scoring == "cosine" else "m.pt")
    export(model, path, scores=True, sidecar=True)
    facts = json.loads((tmp_path / "m.json").read_text())
    batch = trunkhub.Preprocessing(**facts["preprocessing"])(queries)
    if scoring == "cosine":
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        embeddings, scores, probabilities = session.run(None, {"images": batch})
    else:
        outputs = torch.jit.load(path)(torch.from_numpy(batch))
        embeddings, scores, probabilities = (output.detach().numpy() for output in outputs)
    predictor = load_predictor(model)
    for row, expected in enumerate(predictor(queries)):
        best = probabilities[row].argmax()
        assert facts["classes"][best] == expected.label
        assert probabilities[row, best] == pytest.approx(expected.probability, abs=1e-4)
        assert scores[row, best] == pytest.approx(expected.score, abs=1e-4)
    assert facts["threshold"] == predictor.threshold
    np.testing.assert_allclose(embeddings, load_predictor(path).extractor(queries), atol=1e-4)


def test_a_sidecar_does_not_replace_another_file(model_folder, cli):
    before = (model_folder / "config.json").read_bytes()
    done = cli("export", model_folder, "--out", model_folder / "config.pt", "--sidecar")
    assert done.code == 2
    assert "is not its sidecar" in done.err
    assert (model_folder / "config.json").read_bytes() == before
