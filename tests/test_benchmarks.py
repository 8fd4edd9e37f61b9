"""The runner, and every benchmark at toy size. No time is judged here."""

import json
import os
import sys
import types
from importlib import import_module
from unittest import mock

import pytest
import torch

import trunkhub
from benchmarks import __main__ as runner
from benchmarks import fit_race
from benchmarks.common import report, timer
from benchmarks.common.inputs import write_class_folders
from tests.conftest import write_toy_model

TOY_ARGUMENTS = {
    "data_loader": "{clothes} --batch 8 --rounds 1",
    "data_scale": "--rows 60",
    "data_views": "{clothes} {clothes} --batch 4 --rounds 1",
    "eval_fewshot": "{wardrobe} {resnet} --queries 3",
    "eval_scale": "--classes 3 --model {resnet}",
    "eval_sweep": "{clothes} {resnet} --image-size 32 --train-per-class 10",
    "export_accuracy": "{clothes} --models {resnet}",
    "export_embed": "{clothes} --model {resnet} --images 20",
    "export_gpu": "{clothes} --model {resnet} --device cpu --batch-size 2 --rounds 1",
    "export_speed": "{clothes} --models {resnet} --rounds 1",
    "fit_accuracy": "{wardrobe} --init {vit} --seeds 1",
    "fit_honesty": "{clothes} --init {vit} --seeds 1",
    "fit_race": "{wardrobe} --init {vit} --resnet {resnet} --time 0 --quick-size 32",
    "fit_scale": "--images 200 --image-size 28",
    "fit_search": "{clothes} {wardrobe} --init {vit}",
    "fit_speed": "{clothes} --init {vit}",
    "fit_tuning": "{clothes} --init {vit} --time 0.01",
    "gallery_search": "--vectors 400 --rounds 1",
    "gallery_threshold": "{onnx} {clothes} {wardrobe}",
    "grouping_rate": "{clothes} --init {vit}",
    "grouping_scale": "--images 800",
    "help_start": "--rounds 1",
    "hub_loading": "test_resnet {resnet} --rounds 1",
    "predict_start": "{onnx} {photo} --rounds 1",
    "review_labels": "{clothes} --init {vit}",
    "serve_load": "{onnx} {clothes} --images 20 --rounds 1",
    "small_models": "{clothes} --init {resnet} --time 0 --rounds 1",
    "training_epoch": "{clothes} --rounds 1",
    "training_flops": "--arch test_resnet",
    "training_losses": "--rounds 1 --largest 128",
    "training_steps": "--rounds 1 --batch-size 4 --image-size 32 --classes 8",
    "training_supdcl": "{clothes} arch=test_resnet batch_size=4 image_size=32 workers=0 "
    "precision=fp32 --steps 1 --rounds 1",
}


def run(*arguments):
    """Return the exit code. A benchmark may change the environment and torch's threads."""
    threads = torch.get_num_threads()
    try:
        with mock.patch.dict(os.environ), pytest.raises(SystemExit) as stop:
            runner.main([str(argument) for argument in arguments])
    finally:
        torch.set_num_threads(threads)
    return stop.value.code


def test_every_benchmark_has_a_toy_size():
    assert sorted(TOY_ARGUMENTS) == runner.NAMES


@pytest.mark.slow
@pytest.mark.parametrize("name", TOY_ARGUMENTS)
def test_a_benchmark_runs_at_toy_size(name, clothes, wardrobe, fitted, tmp_path):
    inputs = {
        "clothes": clothes,
        "wardrobe": wardrobe,
        "photo": next(clothes.rglob("*.png")),
        "resnet": write_toy_model(tmp_path / "resnet"),
        "vit": fitted.run.with_name("start"),
        "onnx": fitted.onnx,
    }
    arguments = [word.format(**inputs) for word in TOY_ARGUMENTS[name].split()]
    code = run(name, *arguments, "--json", tmp_path / "result.json")

    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["rows"]
    assert code == (0 if all(result["checks"].values()) else 1)


@pytest.mark.parametrize(("seconds", "code"), [(1, 0), (3, 1)])
def test_a_missed_target_exits_with_1_and_is_written(seconds, code, monkeypatch, tmp_path):
    def measure(filled, seconds: float):
        filled.add({"Seconds": seconds})
        filled.check("quick", seconds < 2)

    module = types.SimpleNamespace(PEER="a clock", TARGET="2 s", measure=measure, __doc__="")
    monkeypatch.setitem(sys.modules, "benchmarks.help_start", module)
    assert run("help_start", seconds, "--json", tmp_path / "out.json") == code
    assert json.loads((tmp_path / "out.json").read_bytes())["checks"] == {"quick": code == 0}


@pytest.mark.parametrize(
    ("peer_mistakes", "peer_seconds", "checks"),
    [
        (2, 450, [True, True]),
        (2, 200, [True, False]),
        (2, 900, [True, False]),
        (0, 450, [False, False]),
    ],
    ids=["won", "too slow", "the longest run in time is behind", "level"],
)
def test_a_race_is_judged_on_the_images_that_all_answered(
    peer_mistakes, peer_seconds, checks, wardrobe, tmp_path
):
    source = trunkhub.open_data(wardrobe)
    photos = write_class_folders(source.split("test"), tmp_path / "test")
    truth = {file.stem: file.parent.name for file in photos.glob("*/*")}
    repeat, *others = truth

    def run_with(mistakes, seconds):
        answers = truth | dict.fromkeys([repeat, *others[:mistakes]], "wrong")
        return fit_race.Run("tool", "model", seconds, answers)

    ours = [run_with(1, 100), run_with(3, 200), run_with(0, 900), run_with(5, 900)]
    del ours[0].answers[repeat]
    filled = report.Report("", "", tmp_path)
    fit_race.judge(filled, source, ours, [run_with(peer_mistakes, peer_seconds)])
    assert filled.rows[2]["Top-1"] == 100
    assert list(filled.checks.values()) == checks


def test_an_unknown_benchmark_is_named(capsys):
    assert run("fit_sped") == 2
    assert "'fit_sped'" in capsys.readouterr().err


def test_rivals_take_turns_after_warming_up():
    calls = []
    timer.race({name: lambda name=name: calls.append(name) for name in "ab"}, rounds=2)
    assert "".join(calls) == "ababba"


def test_a_race_gives_the_median():
    clock = iter([0, 1, 1, 101, 101, 103]).__next__
    assert timer.race({"a": lambda: None}, 3, warm_up=False, clock=clock) == {"a": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_processes_memory_is_its_own():
    assert 100 < timer.run_python("block = b'x' * 100_000_000").megabytes < 150


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(report.RESULTS.glob("*.json")), ids=lambda file: file.stem)
def test_a_stored_result_was_judged_by_todays_target(file):
    assert (
        json.loads(file.read_bytes())["target"] == import_module(f"benchmarks.{file.stem}").TARGET
    )
