"""Signalled ranks get the time that was promised, whichever torch is installed."""

import os
import sys

import pytest

from tests.training.toys import finish, start, wait_for

RANK = """
import pathlib, signal, time

def save_slowly():
    received = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    pathlib.Path("ready").touch()
    while not received:  # signal.pause() would sleep through a signal that comes just before it
        time.sleep(0.01)
    time.sleep(3)
    pathlib.Path("saved").touch()
"""
RUN_RANK = [sys.executable, "-c", "import rank; rank.save_slowly()"]
LAUNCHERS = {
    "launch": ["-c", "import rank, trunkhub.core.launch as it; it.launch(rank.save_slowly, 1)"],
    "torchrun": ["-m", "trunkhub.torchrun", "--no-python", *RUN_RANK],
}


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "saves"), [(1, False), (20, True)])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_signalled_rank_lives_until_the_timeout(launcher, seconds, saves, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    environment = os.environ | {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(seconds)}
    process = start([], LAUNCHERS[launcher], env=environment, cwd=tmp_path)
    wait_for(process, tmp_path, "ready")
    process.terminate()
    _, log = finish(process)
    assert (tmp_path / "saved").exists() == saves, log
