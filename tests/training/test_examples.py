"""The examples that the manual points to."""

import math
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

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


def run_example(*numbers):
    """Run some of the Python blocks of the page on losses, after the first."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "losses.md").read_text(), re.S)
    names = {}
    for number in (0, *numbers):
        exec(blocks[number], names)
    return names


def test_supdcl_trains_the_backbone_in_a_plain_loop_as_the_manual_shows():
    assert run_example(1)["model"].conv1.weight.grad.any()


def test_cdl_self_fills_its_table_in_a_plain_loop_as_the_manual_shows():
    torch.manual_seed(0)
    assert run_example(2)["cdl"].table.means.std() > 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # Lightning's advice on loaders and loggers
def test_supdcl_trains_in_lightning_as_the_manual_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_example(3)
    (optimizer,) = names["trainer"].optimizers
    assert all(
        optimizer.state[weight]["exp_avg"].any()
        for weight in names["module"].criterion.parameters()
    )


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
    assert done.returncode == 0, done.stderr
    assert done.stdout == "the script runs\n", done.stderr
    assert (tmp_path / "run" / "model" / "model.safetensors").exists()


def test_only_cdl_still_steers_a_confident_feature_to_its_class_axis(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "gradient_fields.py"))
    point = torch.tensor([[1.0, 12.0]])
    plain, cdl = (example["field"](f"Cross-entropy{x}", point)[0] for x in ("", " + CDL_uni"))
    assert plain.norm() < 1e-6
    side = math.sqrt(3) / 2  # the wrong classes' logits are -6 - side and -6 + side
    assert cdl.tolist() == pytest.approx([-side * math.tanh(side), 0], abs=1e-6)
    example["draw"](tmp_path / "fields.png")
    assert Image.open(tmp_path / "fields.png").width > 300
