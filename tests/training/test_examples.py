"""The examples that the manual points to."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.training.toys import command, lines_of, toy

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


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_script_needs_no_main_guard(method, clothes, tmp_path):
    script = tmp_path / "script.py"
    options = toy(epochs=1, workers=1, validation__hold_out=0)
    script.write_text(
        "import multiprocessing, trunkhub_train\n"
        "print('the script runs')\n"
        f"multiprocessing.set_start_method({method!r}, force=True)\n"
        f"trunkhub_train.train('ce-tiny', {options}, data={str(clothes)!r}, out='run')\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "the script runs\n"), done.stderr
    assert (tmp_path / "run" / "model" / "model.safetensors").exists()
