"""The example job script, with stand-ins for SLURM's commands and the real torchrun."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.training.toys import command, finish, lines_of, toy

SCRIPT = Path(__file__).parents[2] / "examples" / "imagenet.sbatch"
STAND_INS = {
    "srun": """
        [ "$1" = --cpus-per-task=64 ] || { echo "each task has one core" >&2; exit 1; }
        shift
        : > "$STATE/tasks"
        for node in $(seq "$SLURM_JOB_NUM_NODES"); do "$@" & echo $! >> "$STATE/tasks"; done
        for task in $(cat "$STATE/tasks"); do wait "$task" || status=$?; done
        touch "$STATE/step-ended"
        exit "${status:-0}"
    """,
    "scancel": 'kill -TERM $(cat "$STATE/tasks")',
    "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "$@" >> "$STATE/asked"; fi',
    # Only the agent sees its node's one GPU. The ranks compute on the CPU.
    "python": f"""module=$2; shift 2; exec "{sys.executable}" -c "import runpy, torch.cuda as cuda
cuda.is_available, cuda.device_count = lambda: True, lambda: 1
runpy.run_module('$module', run_name='__main__')" --local-addr=127.0.0.1 "$@"
    """,
}


@pytest.mark.slow
def test_two_nodes_survive_a_time_limit_and_a_pre_emption(clothes, tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    run, ended = tmp_path / "run", tmp_path / "step-ended"
    arguments = command("ce-tiny", toy(epochs=10_000, validation__every=10_000), clothes, run)[1:]

    def count_lines():
        return (run / "metrics.jsonl").read_text().count("\n") if any(run.glob("*.jsonl")) else 0

    def submit():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "64"}
        job |= {"SLURM_GPUS_PER_NODE": "h100:1", "PORT": str(port), "STATE": str(tmp_path)}
        job |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}
        ended.unlink(missing_ok=True)
        wanted = count_lines() + 3
        process = subprocess.Popen(
            ["bash", SCRIPT, *arguments], env=os.environ | job, stderr=subprocess.PIPE, text=True
        )
        while count_lines() < wanted:
            assert process.poll() is None, process.communicate()[1]
            time.sleep(0.05)
        return process

    def saved_step(process):
        process.wait(300)
        assert ended.exists()  # SLURM kills what outlives the script
        log = finish(process)[1]
        assert "on 2 x cpu" in log
        assert "stopped and saved" in log
        return int(max(run.glob("checkpoints/*.pt")).stem.removeprefix("step-"))

    (process := submit()).send_signal(signal.SIGUSR1)
    first = saved_step(process)
    assert process.returncode == 0
    assert (tmp_path / "asked").read_text() == "requeue 7\n"

    (process := submit()).terminate()  # a pre-emption reaches the script and the tasks
    for task in (tmp_path / "tasks").read_text().split():
        os.kill(int(task), signal.SIGTERM)
    assert saved_step(process) > first
    assert [line["resumed_from"] for line in lines_of(run) if "resumed_from" in line] == [first]
    assert process.returncode != 0
    assert (tmp_path / "asked").read_text() == "requeue 7\n"  # this time that is SLURM's job
