"""A stand-in for the Hub, a process that talks to it, and results to put on cards."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.conftest import Outcome
from tests.hub.stand_in import TOKEN, StandIn
from trunkhub.formats.results import DataRecord, Result


@pytest.fixture(autouse=True)
def _only_the_built_in_catalog(monkeypatch):
    monkeypatch.delenv("TRUNKHUB_CATALOG", raising=False)


@pytest.fixture(scope="session")
def _server():
    with StandIn() as server:
        yield server
        server.shutdown()


@pytest.fixture
def hub(_server):
    _server.reset()
    return _server


@pytest.fixture(scope="session")
def _worker(_server, tmp_path_factory):
    home = tmp_path_factory.mktemp("worker")
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("worker.py")],
            env=os.environ | _server.environment(home),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        yield process
    assert TOKEN not in (home / "log").read_text()


@pytest.fixture
def client(hub, _worker, tmp_path):
    """Run `trunkhub ARGS`, or Python `code`, against the stand-in with an empty cache."""

    def run(*arguments, code=None, **environment):
        usual = {"TRUNKHUB_CACHE": os.environ["TRUNKHUB_CACHE"], "HF_HUB_CACHE": tmp_path / "hub"}
        request = {
            "arguments": [str(argument) for argument in arguments],
            "environment": {key: str(value) for key, value in (usual | environment).items()},
        } | ({"code": textwrap.dedent(code)} if code else {})
        print(json.dumps(request), file=_worker.stdin, flush=True)
        outcome = Outcome(*json.loads(_worker.stdout.readline()))
        assert TOKEN not in outcome.out + outcome.err
        return outcome

    return run


@pytest.fixture
def measure():
    """Make a result for the weights of a model folder. Its figures are made up."""

    def make(folder, **changes):
        fields = {
            "protocol": "linear",
            "protocol_version": 1,
            "model": "model",
            "weights_hash": json.loads((folder / "config.json").read_text())["trunkhub"][
                "weights_hash"
            ],
            "runtime": "eager",
            "data": DataRecord(
                name="clothes", fingerprint="f" * 16, num_classes=4, sizes={"test": 32}
            ),
            "metrics": {"top1": 71.875, "top5": None},
            "intervals": {"top1": (54.6, 84.4)},
        }
        return Result(**fields | changes)

    return make


@pytest.fixture
def photo(tmp_path):
    """`image.jpg`: detailed and not square, so that any other resizing or cropping shows."""
    pixels = np.random.default_rng(0).integers(0, 256, (12, 19, 3), np.uint8)
    Image.fromarray(pixels).resize((113, 70), Image.Resampling.NEAREST).save(tmp_path / "image.jpg")
    return tmp_path / "image.jpg"
