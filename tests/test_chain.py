"""A short chain through every layer, which `make test-minimum` runs on the oldest libraries."""

import json
import subprocess
import sys

import pytest

from tests.serving.running import serving
from tests.training.toys import command, toy

COMMANDS = """
import json, sys
from trunkhub_cli.app import main

for words in json.loads(sys.argv[1]):
    try:
        main(words)
    except SystemExit as stop:
        assert not stop.code, words
"""


@pytest.mark.slow
def test_photos_become_a_service_without_a_warning(clothes, tmp_path):
    before_training = ["data check DATA", "data pack DATA --out pack"]
    after_training = [
        *(f"export run --out net.{suffix}" for suffix in ("pt", "pt2")),
        "export run --out net.onnx --preprocess",
        "embed net.onnx DATA --out all.parquet",
        "eval linear net.pt2 --data DATA",
        "fit DATA --init run --time 0 --favour known --out fit",
        "gallery build net.onnx DATA --out gallery",
        "predict gallery DATA --out labels.csv",
    ]
    first, last = (
        [line.replace("DATA", str(clothes)).split() for line in lines]
        for lines in (before_training, after_training)
    )
    commands = json.dumps([*first, command("supdcl-tiny", toy(), "pack", "run"), *last])
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS, commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Warning:" not in done.stderr
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 1 + 128
    with serving(tmp_path / "gallery") as client:
        photo = next(clothes.glob("train/bag/*.png"))
        (found,) = client.post("/search", files={"file": photo.read_bytes()}).json()["results"]
    assert found["matches"][0]["similarity"] == pytest.approx(1, abs=1e-3)
