"""Whatever stops a run, the same command finishes it as if nothing had."""

import io
import json
import math
import os
import re
import resource
import shutil
import signal
import socket

import pytest
import torch

from tests.training.toys import (
    FAULTY,
    assert_identical,
    command,
    final_state,
    finish,
    lines_of,
    start,
    toy,
    wait_for,
)
from trunkhub import InputError, TrunkhubError
from trunkhub.formats.metrics import read_metrics
from trunkhub_train import train
from trunkhub_train.runs import folder as run_folder
from trunkhub_train.runs.checkpoints import list_checkpoints

OPTIONS = toy(method=FAULTY, cdl="self", epochs=3, checkpoint_every=3, validation__every=3)


@pytest.fixture(scope="module")
def uninterrupted(clothes, tmp_path_factory):
    torch.set_num_threads(1)
    run = tmp_path_factory.mktemp("uninterrupted")
    train("ce-tiny", OPTIONS, data=clothes, out=run)
    return final_state(run)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def fault(monkeypatch):
    return lambda **fault: monkeypatch.setenv("FAULT", json.dumps(fault))


@pytest.fixture
def stopped(clothes, run, fault):
    """A run with checkpoints at steps 6 and 7."""
    fault(steps=[7], signal="SIGTERM")
    with pytest.raises(TrunkhubError, match="stopped and saved at step 7 of 12"):
        train("ce-tiny", OPTIONS, data=clothes, out=run)
    fault()


def steps_saved(run):
    return [int(path.stem[5:]) for path in list_checkpoints(run / "checkpoints")]


@pytest.mark.parametrize("nproc", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("recipe", "cdl"), [("supdcl-tiny", "none"), ("cdl-tiny", "self")])
def test_killed_and_resumed_equals_uninterrupted(recipe, cdl, nproc, clothes, run, tmp_path):
    options = toy(cdl=cdl, epochs=12, checkpoint_every=7, ema=0.9, validation__every=4)
    options |= {"model_args.drop_path_rate": 0.2, "validation.hold_out": 0.1}
    process = start(command(recipe, options, clothes, run, "--nproc", nproc))
    wait_for(process, run, "checkpoints/step-*.pt")
    os.killpg(process.pid, signal.SIGKILL)
    assert finish(process)[0] == -signal.SIGKILL
    assert not (run / "model").exists()
    (step, *_) = steps_saved(run)

    for out in (run, tmp_path / "straight"):
        train(recipe, options, data=clothes, out=out, nproc=nproc)
    assert {"resumed_from": step} in lines_of(run)
    assert_identical(final_state(run), final_state(tmp_path / "straight"))
    rates = [
        [(row["step"], row["lr"]) for row in read_metrics(out / "metrics.jsonl")]
        for out in (run, tmp_path / "straight")
    ]
    assert rates[0] == rates[1]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_saves_and_stops(name, clothes, run, fault, uninterrupted):
    handler = signal.getsignal(getattr(signal, name))
    fault(steps=[5], signal=name)
    with pytest.raises(TrunkhubError, match="stopped and saved at step 5"):
        train("ce-tiny", OPTIONS, data=clothes, out=run)
    assert signal.getsignal(getattr(signal, name)) is handler
    fault()
    train("ce-tiny", OPTIONS | {"workers": 2}, data=clothes, out=run)
    assert_identical(final_state(run), uninterrupted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "nproc"), [("SIGINT", 1), ("SIGUSR1", 2), ("SIGTERM", 2), ("SIGINT", 2)]
)
def test_a_signal_to_the_whole_job_saves_and_stops(name, nproc, clothes, run):
    options = toy(epochs=10_000, workers=1)
    process = start(command("supdcl-tiny", options, clothes, run, "--nproc", nproc))
    wait_for(process, run, "metrics.jsonl")
    while len(lines_of(run)) < 2:
        assert process.poll() is None
    os.killpg(process.pid, getattr(signal, name))
    code, log = finish(process)
    assert code == 1
    assert "Traceback" not in log
    assert steps_saved(run) == [int(re.search(r"error: stopped and saved at step (\d+)", log)[1])]


@pytest.mark.slow
def test_other_ranks_and_micro_batches_carry_on(stopped, clothes, run, uninterrupted):
    train("ce-tiny", OPTIONS | {"micro_batch_size": 12}, data=clothes, out=run, nproc=2)
    assert {"resumed_from": 7} in lines_of(run)
    key = "/trainer/objective/method.head.weight"
    torch.testing.assert_close(final_state(run)[key], uninterrupted[key], rtol=0, atol=2e-3)


def test_another_recipe_or_data_set_is_refused_with_the_difference(stopped, clothes, run, tmp_path):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"epochs was 3, now 4; optimizer\.lr was .*, now 0\.5"):
        train("ce-tiny", OPTIONS | {"epochs": 4, "optimizer.lr": 0.5}, data=clothes, out=run)
    with pytest.raises(InputError, match=r"optimizer\.clip was null"):
        train("ce-tiny", OPTIONS | {"optimizer.clip": 1}, data=clothes, out=run)
    moved = shutil.copytree(clothes, tmp_path / "moved")
    lost = next((moved / "train" / "bag").iterdir()).rename(tmp_path / "lost")
    with pytest.raises(InputError, match=r"clothes with 96 train images.*moved with 95"):
        train("ce-tiny", OPTIONS, data=moved, out=run)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    lost.unlink()
    train("ce-tiny", OPTIONS, data=shutil.copytree(clothes, tmp_path / "copy"), out=run)


def test_a_finished_run_and_a_folder_of_other_files_are_left_alone(clothes, run, tmp_path):
    weights = train("ce-tiny", toy(), data=clothes, out=run) / "model.safetensors"
    written = weights.stat().st_mtime_ns
    assert train("ce-tiny", toy(), data=clothes, out=run) == weights.parent
    assert weights.stat().st_mtime_ns == written
    with pytest.raises(InputError, match="not a run folder and is not empty"):
        train("ce-tiny", toy(), data=clothes, out=tmp_path)


def test_a_second_process_is_refused(clothes, run, monkeypatch):
    options = toy(epochs=10_000)
    process = start(command("ce-tiny", options, clothes, run))
    try:
        wait_for(process, run, "metrics.jsonl")
        monkeypatch.setattr(run_folder, "_LOCK_PATIENCE", 0.1)
        with pytest.raises(InputError, match="another process is training"):
            train("ce-tiny", options, data=clothes, out=run)
        assert process.poll() is None
    finally:
        process.kill()
        finish(process)


KILL_WHILE_SAVING = """
import os, signal, torch
from trunkhub_cli.app import main
def half_a_save(state, stream):
    stream.write(b"PK" * 1000)
    stream.flush()
    os.kill(os.getpid(), signal.SIGKILL)
torch.save = half_a_save
main()
"""


def test_a_kill_during_a_save_leaves_the_previous(stopped, clothes, run, uninterrupted):
    process = start(command("ce-tiny", OPTIONS, clothes, run), prefix=("-c", KILL_WHILE_SAVING))
    assert finish(process)[0] == -signal.SIGKILL
    assert steps_saved(run) == [7, 6]
    assert len(list(run.glob("checkpoints/.*.pt"))) == 1
    train("ce-tiny", OPTIONS, data=clothes, out=run)
    assert_identical(final_state(run), uninterrupted)
    assert not list(run.glob("checkpoints/.*"))


def test_a_full_disk_leaves_the_previous(stopped, clothes, run, uninterrupted):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = list_checkpoints(run / "checkpoints")[0].stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        with pytest.raises(TrunkhubError, match=r"cannot save .*9\.pt: File too large"):
            train("ce-tiny", OPTIONS, data=clothes, out=run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list((run / "checkpoints").iterdir())) == 2
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 9, "ep')
    train("ce-tiny", OPTIONS, data=clothes, out=run)
    assert_identical(final_state(run), uninterrupted)
    assert [row["step"] for row in read_metrics(run / "metrics.jsonl")] == [3, 4, 6, 7, 8, 9, 12]


def flip_a_weight(content):
    weights = torch.load(io.BytesIO(content))["trainer"]["model"]["bn1.weight"]
    place = content.index(weights.numpy().tobytes())
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-500], flip_a_weight])
def test_a_damaged_checkpoint_gives_way_to_the_previous(
    damage, stopped, clothes, run, uninterrupted
):
    newest = list_checkpoints(run / "checkpoints")[0]
    newest.write_bytes(damage(newest.read_bytes()))
    train("ce-tiny", OPTIONS, data=clothes, out=run)
    assert {"resumed_from": 6} in lines_of(run)
    assert_identical(final_state(run), uninterrupted)


def test_checkpoints_that_cannot_be_used_are_never_overwritten(stopped, clothes, run, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    newest, previous = list_checkpoints(run / "checkpoints")
    torch.save({"format": 2}, newest)
    with pytest.raises(InputError, match="upgrade trunkhub"):
        train("ce-tiny", OPTIONS, data=clothes, out=run)
    torch.save(Trap(), newest)
    previous.write_bytes(b"")
    with pytest.raises(InputError, match=r"every checkpoint .* is damaged"):
        train("ce-tiny", OPTIONS, data=clothes, out=run)
    assert not (tmp_path / "sprung").exists()
    assert steps_saved(run) == [7, 6]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ({"times": math.nan}, "loss/ce"),
        ({"plus": math.inf}, "loss/ce"),
        ({"gradient": True}, "the gradient"),
    ],
)
def test_a_streak_of_bad_steps_stops_with_its_cause(kind, cause, clothes, run, fault):
    fault(steps=list(range(4, 13)), **kind)
    with pytest.raises(TrunkhubError, match=f"{cause} was not finite for 5 steps in a row"):
        train("ce-tiny", OPTIONS | {"max_bad_steps": 4}, data=clothes, out=run)
    assert not (run / "model").exists()
    state = torch.load(list_checkpoints(run / "checkpoints")[0])["trainer"]["model"]
    assert all(tensor.isfinite().all() for tensor in state.values())
    fault()
    with pytest.raises(InputError, match="epochs was 3"):
        train("ce-tiny", OPTIONS | {"optimizer.clip": 1, "epochs": 4}, data=clothes, out=run)
    assert train("ce-tiny", OPTIONS | {"optimizer.clip": 1}, data=clothes, out=run).is_dir()


def test_a_short_run_that_diverges_releases_nothing(clothes, run, fault):
    fault(steps=list(range(3, 13)), times=math.nan)
    with pytest.raises(TrunkhubError, match="not finite for 10 steps in a row"):
        train("ce-tiny", OPTIONS, data=clothes, out=run)
    assert not (run / "model").exists()


@pytest.mark.slow
def test_a_bad_step_on_one_rank_is_skipped_by_all(clothes, run, fault, tmp_path):
    # This loss is infinite, but its gradient is not, so the first rank has to be told.
    fault(steps=[2, 5], plus=math.inf, rank=1)
    train("ce-tiny", OPTIONS, data=clothes, out=run, nproc=2)
    assert lines_of(run)[-1]["skipped_steps"] == 2
    assert final_state(run)["/trainer/optimizer/main/state/0/step"] == 10


@pytest.mark.slow
def test_a_dead_rank_ends_the_job(clothes, run, fault):
    fault(steps=[5], signal="SIGKILL", rank=1)
    with pytest.raises(TrunkhubError, match="process 1 ended with SIGKILL"):
        train("ce-tiny", OPTIONS, data=clothes, out=run, nproc=2)
    assert steps_saved(run) == [3]


def two_nodes(arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    nodes = [
        start(
            arguments,
            prefix=[
                *torchrun,
                f"--master-port={port}",
                f"--node-rank={node}",
                "-m",
                "trunkhub_cli",
            ],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for node in range(2)
    ]
    return [finish(node) for node in nodes]


@pytest.mark.slow
def test_two_nodes_equal_one(clothes, run, tmp_path):
    options = toy(cdl="self", epochs=3)
    outcomes = two_nodes(command("cdl-tiny", options, clothes, run))
    assert [code for code, _ in outcomes] == [0, 0], outcomes
    train("cdl-tiny", options, data=clothes, out=tmp_path / "one", nproc=2)
    assert final_state(run)["/trainer/objective/cdl.table.means"].std() > 0
    assert_identical(final_state(run), final_state(tmp_path / "one"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [{"signal": "SIGKILL"}, {"sleep": 30}])
def test_a_dead_or_frozen_node_ends_the_other(kind, clothes, run, fault, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_RANK_TIMEOUT", "20")
    fault(steps=[5], rank=1, **kind)
    (code, log), _ = two_nodes(command("ce-tiny", OPTIONS, clothes, run))
    assert code == 1
    assert "another rank died or stopped answering" in log


def test_lars_resumes_with_its_momentum(clothes, run, fault, tmp_path):
    options = OPTIONS | {"optimizer": "lars", "optimizer.lr": 1, "optimizer.bias_lr": 0.01}
    train("ce-tiny", options, data=clothes, out=tmp_path / "straight")
    fault(steps=[7], signal="SIGTERM")
    with pytest.raises(TrunkhubError, match="stopped and saved at step 7"):
        train("ce-tiny", options, data=clothes, out=run)
    fault()
    train("ce-tiny", options, data=clothes, out=run)
    state = final_state(run)
    assert state["/trainer/optimizer/main/state/0/momentum_buffer"].any()
    assert_identical(state, final_state(tmp_path / "straight"))
