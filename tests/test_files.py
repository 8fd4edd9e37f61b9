"""No lost file: writers replace only their own, fail clearly, and leave nothing behind."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import trunkhub
from trunkhub import InputError, UnreadableImageError, open_data
from trunkhub.core.files import atomic_write, write_text
from trunkhub_export import export
from trunkhub_export.writing import pipeline

STUDY = "recipe: ce-tiny\nseeds: [0]\nrows: {a: {model: ./model}}\nmeasures: {k: {protocol: knn}}"
TRAIN = "train ce-tiny epochs=1 workers=0 --data photos --out"
WRITERS = {
    "out.json": "eval knn model --data photos --out out.json",
    "out.csv": "eval knn model --data photos --predictions out.csv",
    "out.parquet": "predict model photos --out out.parquet",
    "out.npy": "embed model photos --out out.npy",
    "out.png": "data check photos --sheet out.png",
    "out.jpg": "data check photos --sheet out.jpg",
    "out.html": "report model --data photos --no-images --out out.html",
    "out.pt": "export model --out out.pt",
    "out/run.json": f"{TRAIN} out",
    "out/table.md": "study study.yaml --data photos --out out",
    "out/summary.json": "study study.yaml --data photos --out out",
}


@pytest.fixture(autouse=True)
def _project(clothes, model_folder, tmp_path, monkeypatch):
    shutil.copytree(clothes / "test", tmp_path / "photos")
    (tmp_path / "study.yaml").write_text(STUDY)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", [*WRITERS, "out/fit.json"])
def test_a_writer_replaces_its_own_file_and_no_other(name, cli, tmp_path):
    command = WRITERS.get(name, "fit photos --init model --time 0 --out out").split()
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text('{"format": 1, "mine": true}')
    refused = cli(*command)
    assert refused.code == 2
    assert file.name in refused.err
    assert file.read_text() == '{"format": 1, "mine": true}'
    file.unlink()
    assert name not in WRITERS or [cli(*command).code for _ in range(2)] == [0, 0]


def test_embed_keeps_an_array_that_was_changed_beside_its_table(cli):
    assert cli(*WRITERS["out.npy"].split()).code == 0
    np.save("out.npy", 2 * np.load("out.npy"))
    assert "--overwrite" in cli(*WRITERS["out.npy"].split()).err


def test_of_two_exports_to_one_name_the_later_fails(tmp_path, monkeypatch):
    prove = pipeline._check_parity

    def overtaken(*arguments):
        monkeypatch.setattr(pipeline, "_check_parity", prove)
        export("resnet18.ce_fashion_mnist", "m.pt")
        return prove(*arguments)

    monkeypatch.setattr(pipeline, "_check_parity", overtaken)
    with pytest.raises(InputError, match="is not this export"):
        export("model", "m.pt")
    assert not list(tmp_path.glob(".draft*"))


def test_our_own_output_is_never_data(cli):
    before = open_data("photos").images.fingerprint
    for command in (
        f"{TRAIN} photos/runs/mine",
        f"{TRAIN} photos/runs/mine",
        "study study.yaml --data photos --out photos/study",
        "data pack photos --out photos/pack",
        "predict model photos --out photos/labels.csv",
        "embed model photos --out photos/e.parquet",
    ):
        assert cli(*command.split()).code == 0, command
    assert cli("data", "check", "photos", "--sheet", "photos/sheet.png").code == 2
    assert open_data("photos").images.fingerprint == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_drafts_go_with_sigterm_or_else_with_the_next_write(number, tmp_path):
    stall = (
        "import time, trunkhub.data.packing as p; from trunkhub_cli.app import main;"
        "p._write_shards = lambda *_: time.sleep(60); main('data pack photos --out out/p'.split())"
    )
    out = tmp_path / "out"
    with subprocess.Popen([sys.executable, "-c", stall]) as job:
        while job.poll() is None and not any(path.is_dir() for path in out.glob(".draft*")):
            time.sleep(0.02)
        write_text(out / "other.txt", "")
        assert len(list(out.glob(".draft*"))) == 2  # a live draft and its lock stay
        job.send_signal(number)
    assert bool(list(out.glob(".draft*"))) == (number == signal.SIGKILL)
    write_text(out / "other.txt", "")
    assert [path.name for path in out.iterdir()] == ["other.txt"]


@pytest.mark.parametrize(
    "command",
    [
        "export model --out out.onnx",
        "export model --out out.pt",
        "export model --out out.pt2",
        "embed model photos --out out.npy",
        "data pack photos --out out",
        "data check photos --sheet out.png",
        "import model/model.safetensors --arch resnet18 --out out --model-args ARGS",
    ],
)
def test_a_full_disk_names_the_file_and_the_cause(command, cli, tmp_path):
    arguments = json.dumps(json.loads((tmp_path / "model/config.json").read_text())["model_args"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        done = cli(*[arguments if word == "ARGS" else word for word in command.split()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    last = done.err.splitlines()[-1]
    assert done.code == 1
    assert "out" in last
    assert os.strerror(errno.EFBIG) in last
    assert not list(tmp_path.glob(".draft*")) + list(tmp_path.glob("out*"))


def test_running_out_of_memory_is_a_message(cli, monkeypatch):
    monkeypatch.setattr("trunkhub_eval.evaluator.extract", lambda *_, **__: np.empty(2**58))
    done = cli("eval", "knn", "model", "--data", "photos")
    assert done.code == 1
    assert "error: out of memory (Unable to allocate" in done.err


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(FileNotFoundError), atomic_write(tmp_path / "a.txt"):
        pass
    assert (tmp_path / "a.txt").read_text() == "old"


def test_a_cache_that_cannot_be_written_costs_no_result(cli, tmp_path, monkeypatch):
    shutil.make_archive("shard", "tar", "photos")
    commands = [
        ["eval", "knn", "model", "--data", data, "--json"] for data in ("photos", "shard.tar")
    ]
    expected = [cli(*command).out for command in commands]
    monkeypatch.setenv("TRUNKHUB_CACHE", str(tmp_path / "study.yaml" / "cache"))
    found = [cli(*command) for command in commands]
    assert [(done.code, done.out) for done in found] == [(0, out) for out in expected]
    assert found[0].err.count("TRUNKHUB_CACHE") == 1
    assert cli("export", "resnet18.ce_fashion_mnist", "--out", "m.pt").code == 0
    assert cli("data", "check", "photos").code == 0


def test_a_thin_image_and_a_huge_file_are_refused_unread(tmp_path):
    Image.new("RGB", (40_000, 1)).save("photos/bag/a-thin.png")
    with (tmp_path / "photos/bag/a-huge.jpg").open("wb") as stream:
        stream.truncate(3 * 10**9)
    images = open_data("photos").images
    for name, cause in (("bag/a-thin.png", "200 times the other"), ("bag/a-huge.jpg", "1 GiB")):
        with pytest.raises(UnreadableImageError, match=cause):
            trunkhub.load_image(f"photos/{name}")
        with pytest.raises(UnreadableImageError, match=cause):
            images.image(list(images.paths()).index(name))
    assert trunkhub.load_image(Image.new("RGB", (20_000, 100))).size == (20_000, 100)


def test_control_characters_never_reach_the_terminal(cli, tmp_path):
    folder = (tmp_path / "photos/bag").rename(tmp_path / "photos/b\x1b[2J\x9bag")
    (folder / "bad\x1b]0;x\x07.png").write_text("x")
    for command in (
        "data check photos",
        "data pack photos --out p",
        "embed model photos --out e.npy --skip-unreadable",
    ):
        done = cli(*command.split())
        assert "bad" in done.out + done.err
        assert not set("\x1b\x9b\x07") & set(done.out + done.err)
    assert folder.name in json.loads(cli("data", "check", "photos", "--json").out)["classes"]


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_before_onnx_runtime_loads(given, seen, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(
        "import os; print(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True); os._exit(0)"
    )
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    if given:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    (tmp_path / "m.onnx").write_text("x")
    load = "import trunkhub_export; trunkhub_export.load_extractor('m.onnx')"
    assert subprocess.check_output([sys.executable, "-c", load], text=True).strip() == seen
