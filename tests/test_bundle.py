"""The script that runs the GPU tests and benchmarks, and the room that its bundle takes."""

import json
import re
import subprocess
import sys

import pytest

import trunkhub
from tools import gpu_bundle, gpu_stages
from tools.gpu_stages import ROOT, STAGES, Stage, run_stage


def test_every_gpu_test_is_in_a_stage():
    files = (ROOT / "tests").rglob("test_*.py")
    marked = {file for file in files if re.search(r"mark\.gpu\b", file.read_text())}
    words = " ".join(stage.command for stage in STAGES.values()).split()
    assert marked == {ROOT / word for word in words if word.startswith("tests/")}


def test_a_stage_fails_is_skipped_or_is_stopped_and_says_so(monkeypatch):
    failed = run_stage(Stage("-c 'exit({cause!r})'", ("pytest",)), False, cause="broken")
    assert failed["status"] == "failed"
    assert failed["output"] == ["broken"]
    assert run_stage(Stage("-V", ("no-such-thing",)), False)["reason"] == "needs no-such-thing"
    monkeypatch.setattr(gpu_stages, "LIMIT", 1)
    assert gpu_stages.python("-c", "import time; time.sleep(60)")["status"] == "timed out"


def test_as_many_images_are_copied_as_fit(clothes, tmp_path):
    images, room = trunkhub.open_data(clothes).images, 200_000
    count = gpu_bundle.add_images(tmp_path / "data", images, room)
    assert 0.9 * room < gpu_bundle.size_of(tmp_path / "data") <= room
    assert len(trunkhub.open_data(tmp_path / "data").images) == count < len(images)


@pytest.mark.standin
def test_the_benchmarks_run_and_join_earlier_results(clothes, tmp_path):
    out = tmp_path / "results.json"
    out.write_text(json.dumps({"steps": "earlier"}))
    options = ["--standin", "--data", str(clothes), "--out", str(out)]
    done = subprocess.run([sys.executable, gpu_stages.__file__, "supdcl", "onnx", *options])
    results = json.loads(out.read_text())
    assert done.returncode == 0, results
    assert results["steps"] == "earlier"
    assert any(line.startswith("| SupDCL on files |") for line in results["supdcl"]["output"])
    assert any(line == "met: fp16, batch 2" for line in results["onnx"]["output"])
