"""Node, a browser and an old ONNX Runtime give the answers of `predict`."""

import json
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

import trunkhub
from tests.deploy.conftest import ROOT
from trunkhub_serve import load_predictor

# A rounding error in float can move an int8 value by a whole step.
TOLERANCES = {"float32": 1e-3, "int8": 0.03}


@pytest.fixture(scope="module")
def installed(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("javascript") / "example"
    leftovers = shutil.ignore_patterns("node_modules", "model.*")
    shutil.copytree(ROOT / "examples/javascript", folder, ignore=leftovers)
    run("npm", "install", "--no-audit", "--no-fund", cwd=folder)
    return folder


@pytest.fixture(params=TOLERANCES)
def precision(request):
    return request.param


@pytest.fixture
def example(installed, web_models, precision):
    return shutil.copytree(web_models[precision].parent, installed, dirs_exist_ok=True)


@pytest.fixture
def expected(web_models, precision, photos):
    answers = []
    for prediction in load_predictor(web_models[precision])(photos):
        answer = prediction.to_dict()
        del answer["path"], answer["top"]
        answer["score"] = pytest.approx(prediction.score, abs=TOLERANCES[precision])
        # A probability moves further, as logits are cosines times a large factor.
        answer["probability"] = pytest.approx(prediction.probability, abs=5 * TOLERANCES[precision])
        answers.append(answer)
    return answers


def summaries(lines):
    answers = [json.loads(line) for line in lines]
    for answer in answers:
        answer.pop("path", None)
    return answers


def test_node(example, photos, expected, run):
    printed = run("node", "predict.js", "model.onnx", *photos, cwd=example)
    assert summaries(printed.splitlines()) == expected


def test_the_decision_rule_changes_some_of_these_answers(web_models, fitted, photos):
    with_rule = load_predictor(web_models["float32"])(photos)
    without = load_predictor(fitted.onnx)(photos)
    assert [each.label for each in with_rule] != [each.label for each in without]
    assert {each.unsure for each in with_rule} == {False, True}


def test_a_browser(example, photos, expected, page):
    handler = partial(SimpleHTTPRequestHandler, directory=example)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            expect(page.locator("#status")).to_have_text("The model knows 7 classes.")
            page.set_input_files("#files", photos)
            expect(page.locator("li")).to_have_count(len(photos))
        finally:
            server.shutdown()
    answers = page.locator("li").evaluate_all("items => items.map(item => item.dataset.answer)")
    assert summaries(answers) == expected


def test_the_oldest_onnx_runtime_that_the_manual_names(web_models, photos, tmp_path, run):
    if sys.version_info >= (3, 13):
        pytest.skip("ONNX Runtime 1.17 has no wheel for this Python")
    run(sys.executable, "-m", "venv", tmp_path / "old")
    python = tmp_path / "old/bin/python"
    run(python, "-m", "pip", "install", "--no-deps", "onnxruntime==1.17.3", "numpy<2")
    np.save(tmp_path / "pixels.npy", np.asarray(trunkhub.load_image(photos[0]))[None])
    script = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
print(session.run(["scores"], {"pixels": numpy.load("pixels.npy")})[0].max())"""
    for precision, file in web_models.items():
        found = float(run(python, "-c", script, file, cwd=tmp_path))
        best = max(each.score for each in load_predictor(file)(photos[0], top=7)[0].top)
        assert found == pytest.approx(best, abs=TOLERANCES[precision])
