"""Small runs and trainers that the training tests share."""

import json
import subprocess
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

import trunkhub
from trunkhub.core.distributed import DistributedContext
from trunkhub_train import load_recipe
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.plan import make_plan

CPU = DistributedContext(torch.device("cpu"))
FAULTY = f"{Path(__file__).with_name('faulty.py')}:Faulty"
TOY = {
    "arch": "resnet18",
    "model_args": {"channels": [8, 8, 16, 16], "layers": [1, 1, 1, 1], "zero_init_last": False}
    | {"stem_type": "deep", "stem_width": 4},
    "image_size": 32,
    "batch_size": 24,
    "epochs": 2,
    "device": "cpu",
}
"""On `clothes` this makes four steps an epoch."""


def toy(**changes):
    """Recipe overrides; a double underscore stands for a dot."""
    return TOY | {key.replace("__", "."): value for key, value in changes.items()}


def make_trainer(recipe, overrides, data, dist=CPU):
    """Return a trainer and its batches, without a run folder."""
    plan = make_plan(load_recipe(recipe, overrides), trunkhub.open_data(data), dist.world_size)
    trainer = Trainer(plan, dist)
    return trainer, trainer.batches()


def tensors_of(state, prefix=""):
    """Flatten a nested state to its tensors."""
    if isinstance(state, torch.Tensor):
        return {prefix: state}
    items = state.items() if isinstance(state, dict) else []
    return {k: v for key, item in items for k, v in tensors_of(item, f"{prefix}/{key}").items()}


def final_state(run):
    newest = max((run / "checkpoints").glob("step-*.pt"))
    state = tensors_of(torch.load(newest, weights_only=True))
    return state | load_file(run / "model" / "model.safetensors")


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def lines_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def command(recipe, overrides, data, out, *options):
    pairs = [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in overrides.items()]
    return ["train", recipe, *pairs, "--data", str(data), "--out", str(out), *map(str, options)]


def start(arguments, prefix=("-m", "trunkhub_cli"), **options):
    """Start the real command in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *prefix, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process):
    """Return the exit code and the log. The limit only keeps a hang from lasting for ever."""
    try:
        _, log = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, log


def wait_for(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)
