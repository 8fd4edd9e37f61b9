"""The examples that the manual points to."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.training.toys import command, finish, lines_of, toy, wait_for

ROOT = Path(__file__).parents[2]


def test_a_users_own_method_trains_with_cdl(cli, clothes, tmp_path, monkeypatch):
    source = (ROOT / "examples" / "center_loss.py").read_text()
    assert len(source.splitlines()) < 30
    assert source in (ROOT / "docs" / "methods.md").read_text()
    monkeypatch.chdir(ROOT / "examples")
    options = toy(method="center_loss.py:CenterLoss", method__pull=0.5, cdl="uni")
    assert cli(*command("ce-tiny", options, clothes, tmp_path)).code == 0
    assert {"loss/ce", "loss/centre", "loss/cdl"} <= lines_of(tmp_path)[-1].keys()


def test_the_losses_work_in_a_plain_loop_as_the_manual_shows():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "losses.md").read_text(), re.S)
    names = {}
    for block in blocks:
        exec(block, names)
        assert names["loss"].isfinite()
    assert len(blocks) == 2
    assert names["model"].conv1.weight.grad.any()


SLURM = {
    "srun": 'echo $$ > "$STATE/step"; exec "$@"',
    "scancel": 'kill -TERM "$(cat "$STATE/step")"',
    "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "$@" > "$STATE/asked"; fi',
    "torchrun": f'exec "{sys.executable}" -m torch.distributed.run --local-addr=127.0.0.1 "$@"',
}


@pytest.mark.slow
def test_the_slurm_script_saves_and_requeues_before_its_time_limit(clothes, tmp_path):
    """With stand-ins for SLURM's commands, and the real torchrun."""
    for name, body in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_GPUS_PER_NODE": "2"}
    job |= {"PORT": str(port), "STATE": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    run = tmp_path / "run"
    arguments = command("ce-tiny", toy(epochs=10_000, validation__every=10_000), clothes, run)[1:]
    process = subprocess.Popen(
        ["bash", ROOT / "examples" / "imagenet.sbatch", *arguments],
        env=os.environ | job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_for(process, run, "metrics.jsonl")
    while len(lines_of(run)) < 2:
        assert process.poll() is None
    process.send_signal(signal.SIGUSR1)
    code, log = finish(process)
    assert (code, (tmp_path / "asked").read_text()) == (0, "requeue 7\n")
    assert "stopped and saved" in log
    assert list(run.glob("checkpoints/*.pt"))
