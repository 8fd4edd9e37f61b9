"""The check that an export must pass, and what `export` refuses before it starts."""

import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from sklearn.metrics.pairwise import paired_cosine_distances
from sklearn.neighbors import NearestNeighbors

import trunkhub
from trunkhub_export import ExportError, export, load_extractor
from trunkhub_export.metadata import GraphOptions
from trunkhub_export.running.similarity import cosines, neighbour_agreement
from trunkhub_export.writing import programs
from trunkhub_export.writing.parity import limits_for
from trunkhub_export.writing.samples import choose_samples


class Corrupted(torch.nn.Module):
    def __init__(self, module, fault):
        super().__init__()
        self.module, self.fault = copy.deepcopy(module), fault

    def forward(self, images):
        return self.fault(self.module(images))


@pytest.fixture
def corrupt(monkeypatch):
    """Make the TorchScript writer save a graph with a fault after its last layer."""
    write = programs.write_torchscript

    def install(fault):
        monkeypatch.setattr(
            programs,
            "write_torchscript",
            lambda graph, *rest: write(
                replace(graph, module=Corrupted(graph.module, fault)), *rest
            ),
        )

    return install


def test_the_outcome_is_stored_in_the_model_folder(model_folder, clothes, cli):
    file = model_folder / "exports" / "net.pt"
    outcome = cli("export", model_folder, "--out", file, "--data", clothes, "--json")
    (stored,) = (model_folder / "results").iterdir()
    result = trunkhub.read_result(stored)
    assert outcome.code == 0
    assert json.loads(outcome.out) == json.loads(stored.read_text())
    assert result.protocol == "parity"
    assert result.runtime == "torchscript"
    assert result.data.name == "clothes"
    assert result.data.sizes == {"check": 32}
    assert result.weights_hash == load_extractor(model_folder).weights_hash
    assert result.metrics["cosine_min"] > 0.9999
    assert result.metrics["neighbour_agreement"] == 100
    assert str(model_folder.parent) not in stored.read_text()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda x: x.flip(1), "mean cosine is"),
        (lambda x: x * 1.01, "largest relative error is 0.01"),
        (lambda x: x / 0, "not finite"),
        (lambda x: x.reshape(2, -1), "shape"),
        (lambda x: x[:1].expand_as(x), "nearest neighbours agree"),
    ],
    ids=["direction", "scale", "infinite", "fixed batch", "first image only"],
)
def test_a_failed_check_leaves_no_file_and_says_why(model_folder, tmp_path, corrupt, fault, reason):
    corrupt(fault)
    with pytest.raises(ExportError, match=reason):
        export(model_folder, tmp_path / "out" / "net.pt")
    assert not list((tmp_path / "out").iterdir())
    assert not (model_folder / "results").exists()


def test_a_failed_check_keeps_the_older_file(model_folder, tmp_path, corrupt, cli):
    (tmp_path / "net.pt").write_bytes(b"older")
    corrupt(lambda x: -x)
    outcome = cli("-q", "export", model_folder, "--out", tmp_path / "net.pt", "--overwrite")
    assert outcome.code == 1
    assert outcome.out == ""
    assert len(outcome.err.splitlines()) == 1
    assert (tmp_path / "net.pt").read_bytes() == b"older"


def test_a_path_that_the_exporter_leaks_stops_the_file(model_folder, tmp_path, monkeypatch):
    def with_debug_records(graph, pixels, path, metadata):
        traced = torch.jit.trace(graph.module, graph.example)
        torch.jit.save(traced, path, _extra_files={**metadata, "trace": torch.__file__})

    monkeypatch.setattr(programs, "write_torchscript", with_debug_records)
    with pytest.raises(ExportError, match="left the local path"):
        export(model_folder, tmp_path / "net.pt")
    assert not (tmp_path / "net.pt").exists()


def test_only_the_same_export_replaces_a_file(model_folder, resnet, tmp_path):
    file = tmp_path / "net.pt"
    for _ in range(2):
        export(model_folder, file)
    for model, options in ((resnet, {}), (model_folder, {"returns": "logits"})):
        with pytest.raises(trunkhub.InputError, match="overwrite=True"):
            export(model, file, **options)
    export(resnet, file, overwrite=True)
    assert load_extractor(file).name == "resnet"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out x.bin", "must end in .onnx or .pt or .pt2"),
        ("--out x.onnx --format pt2", "must end in .pt2"),
        ("--out x.onnx --fp16 --int8", "exclude each other"),
        ("--out x.onnx --int8", "give them as --data"),
        ("--out x.pt --int8 --data sample", "ONNX only"),
        ("--out x.onnx --preprocess --dynamic-size", "any size already"),
        ("--out x.onnx --stage 1", "--returns maps"),
        ("--out x.onnx --returns maps --stage 9", "stages 0 to 4"),
        ("--out x.onnx --min-cosine nan", "between 0 and 1"),
        ("--out x.onnx --min-agreement 101", "is a percentage"),
        ("--out x.onnx --calibration-size 0", "at least 4"),
        ("--out x.onnx --data ./nowhere", "nowhere"),
        ("--out model/config.json/x.onnx", "a file is in its way"),
    ],
)
def test_bad_options_exit_2_with_one_line(model_folder, cli, monkeypatch, arguments, cause):
    monkeypatch.chdir(model_folder.parent)
    outcome = cli("-q", "export", model_folder, *arguments.split())
    assert outcome.code == 2
    assert outcome.out == ""
    assert len(outcome.err.splitlines()) == 1
    assert cause in outcome.err
    assert list(model_folder.parent.iterdir()) == [model_folder]


def test_an_export_cannot_be_exported(onnx_file, tmp_path):
    with pytest.raises(trunkhub.InputError, match="exported"):
        export(onnx_file, tmp_path / "again.pt")


def count_faults(options, count=128, min_cosine=None, min_agreement=None, **metrics):
    perfect = {"cosine_mean": 1, "cosine_min": 1, "relative_error": 0, "neighbour_agreement": 100}
    return len(limits_for(options, count, min_cosine, min_agreement).faults(perfect | metrics))


@pytest.mark.parametrize(("floor", "faults"), [(None, 2), (0.9, 0), (0.999999, 3)])
def test_a_lowered_floor_waives_other_limits_and_a_raised_one_does_not(floor, faults):
    metrics = {"cosine_mean": 0.99999, "relative_error": 0.5, "neighbour_agreement": 10.0}
    assert count_faults(GraphOptions(), min_cosine=floor, **metrics) == faults


@pytest.mark.parametrize(
    ("case", "faults"),
    [
        ({"relative_error": 0.064, "cosine_mean": 0.9992, "top1_agreement": 100 * 31 / 32}, 0),
        ({"top1_agreement": 100 * 28 / 32}, 1),
        ({"cosine_mean": 0.99}, 1),
        ({"cosine_min": 0.9}, 1),
    ],
)
def test_preprocessing_is_judged_by_cosine_and_best_class(case, faults):
    assert count_faults(GraphOptions(preprocess=True), 32, **case) == faults


@pytest.mark.parametrize(
    ("case", "faults"),
    [
        ({"top1_agreement": 100 * 151 / 161}, 1),
        ({"top1_agreement": 100 * 151 / 161, "min_cosine": 0.5}, 1),
        ({"top1_agreement": 100 * 151 / 161, "min_agreement": 90}, 0),
        ({"top1_agreement": 100 * 125 / 128}, 0),
        ({"top1_agreement": 100 * 11 / 12, "count": 12}, 0),
        ({"top1_agreement": None}, 0),
        ({"cosine_min": 0.85}, 1),
    ],
)
def test_int8_may_change_few_answers(case, faults):
    assert count_faults(GraphOptions(precision="int8"), **case) == faults


def test_an_export_has_the_lowest_ir_version_of_its_opset(onnx_file):
    model = onnx.load(onnx_file)
    assert model.opset_import[0].version == 20
    assert model.ir_version == 9


def test_the_metrics_agree_with_scikit_learn():
    expected, noise = np.random.default_rng(0).normal(size=(2, 50, 8)).astype(np.float32)
    given = expected + 0.3 * noise
    distances = paired_cosine_distances(expected, given)
    np.testing.assert_allclose(cosines(expected, given), 1 - distances, atol=1e-6)
    search = NearestNeighbors(n_neighbors=1, metric="cosine")
    first, second = (search.fit(side).kneighbors()[1] for side in (expected, given))
    assert 0 < neighbour_agreement(expected, given) == 100 * np.mean(first == second) < 100


@pytest.mark.parametrize("layout", ["splits", "flat"])
def test_calibration_never_sees_an_image_that_checks_it(clothes, tmp_path, layout):
    shutil.copytree(clothes / "test", tmp_path / "train")
    shutil.copytree(clothes / "test", tmp_path / "test")  # so every test image is in train too
    shutil.copytree(clothes / "train", tmp_path / "train", dirs_exist_ok=True)
    root = tmp_path
    if layout == "flat":
        root = tmp_path / "flat"
        files = sorted(tmp_path.rglob("*.png"))
        root.mkdir()
        for number, file in enumerate(files):
            shutil.copy(file, root / f"{number}.png")
    samples = choose_samples(trunkhub.open_data(root), 1000)
    check, calibration = (
        {part.read(i) for i in range(len(part))} for part in vars(samples).values()
    )
    assert min(len(check), len(calibration)) >= 32
    assert not check & calibration
