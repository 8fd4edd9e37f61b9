"""`embed`: its files, resuming, several processes and memory."""

import json
import shutil
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from filelock import FileLock

import trunkhub
from tests.export.reference import assert_close, in_timm
from trunkhub import InputError
from trunkhub_export import Extractor, embed, export, load_extractor
from trunkhub_export.embedding import parts
from trunkhub_export.running.backends.base import Backend


@pytest.fixture(autouse=True)
def _no_feature_cache(monkeypatch):
    """What a job does not compute again then comes from its own parts."""
    monkeypatch.setenv("TRUNKHUB_CACHE_GB", "0")


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_SIZE", 10)


@pytest.fixture
def counted(onnx_file):
    """An extractor that counts the images that it computes, and can be told when to be stopped."""
    extractor = load_extractor(onnx_file)
    extractor.computed, extractor.limit, stream = 0, np.inf, extractor.stream

    def counting(images, **options):
        for indices, features in stream(images, **options):
            extractor.computed += len(indices)
            yield indices, features
            if extractor.computed >= extractor.limit:
                raise KeyboardInterrupt

    extractor.stream = counting
    return extractor


def vectors(table):
    return np.array(table["embedding"].to_pylist(), np.float32)


@pytest.mark.parametrize("model", ["resnet", "onnx_file"])
def test_parquet_holds_paths_class_names_and_features(
    request, cli, resnet, clothes, tmp_path, model
):
    out = tmp_path / "e.parquet"
    outcome = cli("embed", request.getfixturevalue(model), clothes, "--out", out, "--split", "test")
    assert outcome.code == 0
    assert outcome.out == f"{out}\n"
    assert list(tmp_path.iterdir()) == [out]
    table = pq.read_table(out)
    files = [clothes / path for path in table["path"].to_pylist()]
    assert table.column_names == ["path", "label", "embedding"]
    assert sorted(files) == sorted((clothes / "test").rglob("*.png"))
    assert table["label"].to_pylist() == [file.parent.name for file in files]
    assert_close(vectors(table), in_timm(resnet, files, num_classes=0))
    record = json.loads(table.schema.metadata[b"trunkhub"])
    assert record["format"] == 1
    assert record["weights_hash"] == load_extractor(resnet).weights_hash
    assert str(clothes).encode() not in out.read_bytes()


def test_npy_has_its_rows_beside_it(onnx_file, resnet, photos, tmp_path):
    found = np.load(embed(onnx_file, photos[0].parent, tmp_path / "e.npy", normalize=True))
    expected = in_timm(resnet, photos, num_classes=0)
    assert_close(found, expected / np.linalg.norm(expected, axis=1, keepdims=True))
    rows = pq.read_table(tmp_path / "e.rows.parquet").to_pydict()
    assert rows == {"path": [photo.name for photo in photos], "label": [None] * 5}


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("batch_size", [3, 10, 25])
def test_an_interrupted_job_computes_only_the_rest(counted, clothes, tmp_path, batch_size):
    whole = pq.read_table(embed(counted, clothes, tmp_path / "whole.parquet"))
    counted.computed, counted.limit = 0, 50
    with pytest.raises(KeyboardInterrupt):
        embed(counted, clothes, tmp_path / "e.parquet", batch_size=batch_size)
    assert not (tmp_path / "e.parquet").exists()
    counted.computed, counted.limit = 0, np.inf
    resumed = pq.read_table(embed(counted, clothes, tmp_path / "e.parquet"))
    assert counted.computed == 128 - 50
    assert resumed.select(["path", "label"]).equals(whole.select(["path", "label"]))
    assert_close(vectors(resumed), vectors(whole))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["e.parquet", "whole.parquet"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_process_is_resumed(onnx_file, counted, tmp_path):
    script = """
import os, signal, sys, numpy, trunkhub_export
save = numpy.savez
def die_while_saving_the_second_part(draft, rows, **rest):
    save(draft, rows=rows, **rest)
    if rows[0]:
        os.truncate(draft, 100)
        os.kill(os.getpid(), signal.SIGKILL)
numpy.savez = die_while_saving_the_second_part
trunkhub_export.embed(sys.argv[1], "sample", sys.argv[2], split="test")
"""
    killed = subprocess.run([sys.executable, "-c", script, onnx_file, tmp_path / "e.npy"])
    assert killed.returncode == -signal.SIGKILL
    resumed = np.load(embed(counted, "sample", tmp_path / "e.npy", split="test"))
    assert counted.computed == 1000 - parts.PART_SIZE
    assert_close(resumed, np.load(embed(counted, "sample", tmp_path / "whole.npy", split="test")))


@pytest.mark.usefixtures("small_parts")
def test_unfinished_work_is_never_mixed_with_another_jobs(counted, clothes, tmp_path):
    counted.limit, out = 30, tmp_path / "e.npy"
    with pytest.raises(KeyboardInterrupt):
        embed(counted, clothes, out, batch_size=10)
    counted.limit = np.inf
    for options in ({"normalize": True}, {"split": "train"}):
        with pytest.raises(InputError, match="was begun with another"):
            embed(counted, clothes, out, **options)
    found = np.load(embed(counted, clothes, out, normalize=True, overwrite=True))
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), np.ones(128), rtol=1e-5)


@pytest.mark.usefixtures("small_parts")
def test_a_damaged_part_is_computed_again(counted, clothes, tmp_path):
    counted.limit, out = 30, tmp_path / "e.npy"
    with pytest.raises(KeyboardInterrupt):
        embed(counted, clothes, out, batch_size=10)
    counted.limit = np.inf
    min(tmp_path.rglob("*.npz")).write_bytes(b"PK\3\4")
    assert np.load(embed(counted, clothes, out)).shape == (128, 16)
    assert counted.computed == 128 + 10


@pytest.mark.parametrize("name", ["e.parquet", "e.npy"])
def test_only_the_same_job_replaces_a_file(onnx_file, clothes, tmp_path, name):
    out = tmp_path / name
    out.write_bytes(b"someone's work")
    with pytest.raises(InputError, match="overwrite=True"):
        embed(onnx_file, clothes, out, split="test")
    assert out.read_bytes() == b"someone's work"
    first = embed(onnx_file, clothes, out, split="test", overwrite=True).read_bytes()
    assert embed(onnx_file, clothes, out, split="test").read_bytes() == first
    with pytest.raises(InputError, match="overwrite=True"):
        embed(onnx_file, clothes, out, split="train")


def test_two_jobs_do_not_share_an_output(onnx_file, clothes, tmp_path):
    with FileLock(tmp_path / ".e.npy.parts" / "lock"), pytest.raises(InputError, match="another"):
        embed(onnx_file, clothes, tmp_path / "e.npy")


@pytest.mark.usefixtures("small_parts")
def test_unreadable_images_stop_the_job_or_are_left_out(onnx_file, resnet, clothes, tmp_path):
    data = shutil.copytree(clothes / "test", tmp_path / "data")
    images, out = trunkhub.open_data(data).images, tmp_path / "e.parquet"
    paths, broken = [images.path(i) for i in range(32)], [*range(9, 21), 31]  # a whole part too
    for index in broken:
        (data / paths[index]).write_bytes(b"")
    with pytest.raises(InputError, match=f"{paths[9]}.*skip_unreadable=True"):
        embed(onnx_file, data, out)
    table = pq.read_table(embed(onnx_file, data, out, batch_size=4, skip_unreadable=True))
    kept = [path for index, path in enumerate(paths) if index not in broken]
    assert table["path"].to_pylist() == kept
    assert_close(vectors(table), in_timm(resnet, [data / path for path in kept], num_classes=0))


def test_mending_an_image_does_not_lose_the_work_before_it(counted, clothes, tmp_path, small_parts):
    data = shutil.copytree(clothes, tmp_path / "data")
    file = data / trunkhub.open_data(data).images.path(100)
    contents = file.read_bytes()
    file.write_bytes(b"")
    with pytest.raises(InputError, match="fix it"):
        embed(counted, data, tmp_path / "e.npy", batch_size=10)
    file.write_bytes(contents)
    assert np.load(embed(counted, data, tmp_path / "e.npy")).shape == (128, 16)
    assert counted.computed == 128


def test_a_skipped_image_is_not_left_out_for_good(counted, clothes, tmp_path, small_parts):
    data, out = shutil.copytree(clothes, tmp_path / "data"), tmp_path / "e.npy"
    file = data / trunkhub.open_data(data).images.path(13)
    contents, counted.limit = file.read_bytes(), 29
    file.write_bytes(b"")
    with pytest.raises(KeyboardInterrupt):
        embed(counted, data, out, batch_size=10, skip_unreadable=True)
    counted.limit = np.inf
    with pytest.raises(InputError, match="fix it"):
        embed(counted, data, out)
    file.write_bytes(contents)
    assert np.load(embed(counted, data, out, skip_unreadable=True)).shape == (128, 16)
    assert counted.computed == 128 + 9


def test_a_unit_export_is_recorded_as_normalized(resnet, photos, tmp_path):
    export(resnet, tmp_path / "unit.pt", returns="normalized", data=photos[0].parent)
    out = embed(tmp_path / "unit.pt", photos[0].parent, tmp_path / "e.parquet")
    assert json.loads(pq.read_schema(out).metadata[b"trunkhub"])["normalized"]


def test_a_full_gpu_is_one_line(resnet, photos, cli, tmp_path, monkeypatch):
    def run_out(self, images):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr("trunkhub_export.running.backends.eager.EagerBackend._embed", run_out)
    outcome = cli("-q", "embed", resnet, photos[0].parent, "--out", tmp_path / "e.npy")
    assert outcome.code == 1
    assert len(outcome.err.splitlines()) == 1
    assert "smaller batch size" in outcome.err


def test_a_part_whose_images_changed_is_computed_again(counted, clothes, tmp_path, small_parts):
    data = shutil.copytree(clothes, tmp_path / "data")
    images, counted.limit = trunkhub.open_data(data).images, 30
    with pytest.raises(KeyboardInterrupt):
        embed(counted, data, tmp_path / "e.npy", batch_size=10)
    (data / images.path(10)).write_bytes(images.read(99))
    counted.limit = np.inf
    found = np.load(embed(counted, data, tmp_path / "e.npy"))
    assert_close(found[10], found[99])


def test_data_without_one_readable_image_leaves_nothing(onnx_file, tmp_path):
    (tmp_path / "a.png").write_bytes(b"not a picture")
    with pytest.raises(InputError, match="none of the images"):
        embed(onnx_file, tmp_path, tmp_path / "e.npy", skip_unreadable=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


@pytest.mark.usefixtures("small_parts")
@pytest.mark.slow
def test_several_processes_give_the_rows_of_one(onnx_file, clothes, tmp_path):
    data = f"{clothes}::classes=bag,trouser"
    one, three = (
        pq.read_table(embed(onnx_file, data, tmp_path / f"{n}.parquet", split="train", nproc=n))
        for n in (1, 3)
    )
    assert len(one) == 48
    assert three.select(["path", "label"]).equals(one.select(["path", "label"]))
    assert_close(vectors(three), vectors(one))


def test_features_are_not_kept_in_memory(counted, clothes, tmp_path, small_parts):
    width = 20_000  # so that features, if they were kept, would outweigh all else

    class Wide(Backend):
        runtime = "onnx"
        provider = "cpu"

        def run(self, batch):
            return [np.ones((len(batch), width), np.float32)]

    info = counted.info.model_copy(update={"outputs": {"embeddings": width}})
    wide = Extractor(info, Wide(), lambda: None)
    tracemalloc.start()
    try:
        embed(wide, clothes, tmp_path / "e.npy", batch_size=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.6 * np.load(tmp_path / "e.npy").nbytes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out e.csv", "must end in .parquet or .npy"),
        ("--out e.npy --split holiday", "no holiday split"),
        ("--out e.npy --batch-size 0", "--batch-size must be at least 1"),
        ("--out e.npy --nproc 0", "--nproc must be at least 1"),
    ],
)
def test_bad_options_exit_2(onnx_file, clothes, cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    outcome = cli("embed", onnx_file, clothes, *arguments.split())
    assert outcome.code == 2
    assert len(outcome.err.splitlines()) == 1
    assert cause in outcome.err
    assert not list(tmp_path.iterdir())
