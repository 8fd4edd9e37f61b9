"""The extractor interface: inputs, heads, devices and damaged files."""

import json
import pickle
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import trunkhub
from tests.export.reference import CLASSES, PREPROCESSING, assert_close, in_timm
from trunkhub import InputError, UnreadableImageError
from trunkhub_export import export, load_extractor
from trunkhub_export.running.prefetch import prefetch


@pytest.fixture(params=["resnet", "onnx_file", "raw_onnx_file"])
def extractor(request):
    return load_extractor(request.getfixturevalue(request.param))


def test_every_kind_of_image_gives_timms_features(extractor, resnet, photos):
    expected = in_timm(resnet, photos, num_classes=0)
    arrays = [np.asarray(Image.open(photo)) for photo in photos]
    mixed = [photos[0], str(photos[1]), photos[2].read_bytes(), Image.open(photos[3]), arrays[4]]
    assert_close(extractor(mixed), expected, 5e-3)
    for position, image in enumerate(mixed):
        assert_close(extractor(image), expected[position : position + 1], 5e-3)
    assert_close(extractor(np.stack(arrays[2:4])), expected[2:4], 5e-3)
    assert extractor([]).shape == (0, 16)
    assert load_extractor(extractor) is extractor


def test_a_model_and_its_exports_share_their_identity_and_head(extractor, resnet, photos):
    config = json.loads((resnet / "config.json").read_text())
    assert extractor.name == "resnet"
    assert extractor.folder == resnet
    assert extractor.weights_hash == config["trunkhub"]["weights_hash"]
    assert extractor.head.classes == CLASSES
    assert extractor.head.scoring == "max_logit"
    assert_close(extractor.head(extractor(photos)), in_timm(resnet, photos), 5e-3)


@pytest.mark.parametrize("family", ["dla", "levit", "mobilenet", "convnext"])
def test_every_kind_of_classifier_becomes_one_matrix(models, photos, family):
    head, features = (
        load_extractor(models(family)).head,
        in_timm(models(family), photos, num_classes=0),
    )
    assert_close(head(features), in_timm(models(family), photos))


def test_a_pair_of_heads_on_two_tokens_is_not_passed_off_as_one(models, caplog):
    assert load_extractor(models("deit")).head is None
    assert "returns='logits'" in caplog.text


def test_an_export_in_another_models_folder_does_not_belong_to_it(onnx_file, model_folder):
    (model_folder / "exports").mkdir()
    assert load_extractor(shutil.copy(onnx_file, model_folder / "exports")).folder is None


def test_a_strided_batch_is_bound_correctly(onnx_file, photos):
    extractor, batch = load_extractor(onnx_file), PREPROCESSING(photos)
    channels_last = np.ascontiguousarray(batch.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(extractor.run(channels_last), extractor.run(batch))


@pytest.mark.parametrize(
    "batch", [np.zeros((1, 3, 64, 64)), np.zeros((1, 3, 32, 32), "f4"), np.zeros(3, "f4")]
)
def test_a_batch_of_the_wrong_form_is_named(onnx_file, batch):
    with pytest.raises(InputError, match=r"takes float32 of shape \(N, 3, 64, 64\)"):
        load_extractor(onnx_file).run(batch)


def test_other_preprocessing_leaves_the_original_alone(onnx_file, raw_onnx_file, photos):
    whole, extractor = PREPROCESSING.model_copy(update={"crop_pct": 1.0}), load_extractor(onnx_file)
    assert_close(extractor.with_preprocessing(whole)(photos), extractor.run(whole(photos)))
    assert extractor.preprocessing == PREPROCESSING
    with pytest.raises(InputError, match="without `preprocess`"):
        load_extractor(raw_onnx_file).with_preprocessing(whole)


def test_a_stream_names_an_unreadable_image_or_skips_it(extractor, photos, tmp_path):
    folder = shutil.copytree(photos[0].parent, tmp_path / "photos")
    (folder / "1.png").write_bytes(photos[1].read_bytes()[:60])
    images = trunkhub.open_data(folder).images
    with pytest.raises(UnreadableImageError, match=r"1\.png"):
        list(extractor.stream(images))
    indices, rows = zip(*extractor.stream(images, batch_size=2, skip_unreadable=True), strict=True)
    assert np.concatenate(indices).tolist() == [0, 2, 3, 4]
    assert_close(np.concatenate(rows), extractor([photos[0], *photos[2:]]))


def test_cores_that_work_alone_give_the_same_stream(onnx_file, clothes, tmp_path, monkeypatch):
    file, images = shutil.copy(onnx_file, tmp_path), trunkhub.open_data(clothes).images
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    alone, bereft = load_extractor(file), load_extractor(file)
    indices, rows = zip(*alone.stream(images, batch_size=50), strict=True)
    assert alone.single_threaded() is not None
    assert np.concatenate(indices).tolist() == list(range(128))
    expected = alone.run(PREPROCESSING([images.image(index) for index in range(128)]))
    assert_close(np.concatenate(rows), expected)
    Path(file).write_bytes(b"replaced while in use")
    assert_close(np.concatenate([rows for _, rows in bereft.stream(images)]), expected)


@given(st.integers(0, 70), st.integers(1, 30), st.integers(1, 9), st.sets(st.integers(0, 70)))
def test_prefetching_keeps_the_order(count, batch_size, task_size, broken):
    def work(indices):
        return {index: -index for index in indices if index not in broken}

    batches = list(prefetch(work, count, batch_size, task_size, threads=3))
    assert all(0 < len(batch) <= batch_size for batch in batches)
    pairs = [pair for batch in batches for pair in batch.items()]
    assert pairs == [(index, -index) for index in range(count) if index not in broken]


def test_prefetching_runs_ahead_but_not_far():
    seen, next_batch_ready = [], threading.Event()

    def work(indices):
        seen.extend(indices)
        if 399 in indices:
            next_batch_ready.set()
        return dict.fromkeys(indices)

    batches = prefetch(work, 10**9, 200, task_size=8, threads=2)
    next(batches)
    assert next_batch_ready.wait(30)
    batches.close()
    assert max(seen) == 399


def test_the_onnx_path_imports_no_torch(onnx_file, clothes, tmp_path):
    script = """
import sys, trunkhub_export
from trunkhub_cli.app import app
model, data, out = sys.argv[1:]
assert trunkhub_export.load_extractor(model).head.weight.shape == (4, 16)
app(["embed", model, data, "--out", out], standalone_mode=False)
assert not {"torch", "timm", "torchvision"} & sys.modules.keys()
"""
    command = [sys.executable, "-c", script, onnx_file, clothes, tmp_path / "e.npy"]
    subprocess.run(command, check=True)
    assert np.load(tmp_path / "e.npy").shape == (128, 16)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({}, "not written by 'trunkhub export'"),
        ({"trunkhub": '{"format": 4}'}, "upgrade trunkhub"),
        ({"trunkhub": '{"format": 1}'}, "model: field required"),
        ({"trunkhub": "{"}, "export the model again"),
    ],
)
def test_foreign_newer_and_damaged_metadata_are_refused(onnx_file, tmp_path, metadata, cause):
    model = onnx.load(onnx_file)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(InputError, match=cause):
        load_extractor(tmp_path / "other.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".pt2"])
@pytest.mark.parametrize("length", [0, 999])
def test_a_cut_file_is_named(onnx_file, tmp_path, suffix, length):
    (tmp_path / f"cut{suffix}").write_bytes(onnx_file.read_bytes()[:length])
    with pytest.raises(InputError, match=f"cut{suffix}"):
        load_extractor(tmp_path / f"cut{suffix}")


def test_a_program_without_its_code_is_named(model_folder, tmp_path):
    export(model_folder, tmp_path / "whole.pt")
    with (
        zipfile.ZipFile(tmp_path / "whole.pt") as whole,
        zipfile.ZipFile(tmp_path / "part.pt", "w") as part,
    ):
        part.writestr("archive/extra/trunkhub", whole.read("archive/extra/trunkhub"))
    with pytest.raises(InputError, match=r"cannot load the export .*part\.pt"):
        load_extractor(tmp_path / "part.pt")


@pytest.mark.parametrize("save", [torch.save, pickle.dump])
def test_a_checkpoint_is_never_unpickled(tmp_path, save):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    with (tmp_path / "checkpoint.pt").open("wb") as stream:
        save(Touch(), stream)
    with pytest.raises(InputError, match=r"checkpoint\.pt"):
        load_extractor(tmp_path / "checkpoint.pt")
    assert not (tmp_path / "touched").exists()
