"""Faults that no CPU would show are planted in trunkhub, and the GPU tests must fail on each."""

import inspect
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests import test_gpu as whole
from tests.export import test_devices as exports
from tests.export.conftest import models, onnx_file, photos, resnet  # noqa: F401
from tests.standin import runtime
from tests.training import test_gpu as steps
from tests.training.conftest import styles  # noqa: F401
from trunkhub import TrunkhubError
from trunkhub.core.randomness import random_seed
from trunkhub_train.engine.optimizers import GradScaler

pytestmark = pytest.mark.standin
STEP = steps.test_a_step_matches_the_cpus_and_never_waits_for_the_gpu, {"name": "ce"}
REPLAY = whole.test_a_replayed_micro_batch_meets_the_same_dropout, {}
SKIP = whole.test_a_step_that_is_not_finite_changes_no_weight, {"optimizer": "sgd"}
RESUME = whole.test_a_stopped_run_resumes_on_the_gpu, {"first_device": "auto"}
PROBE = whole.test_a_protocol_scores_as_on_the_cpu, {"name": "linear"}
SCRIPT = (
    exports.test_cuda_matches_eager_pytorch,
    {"suffix": ".pt", "fp16": False, "preprocess": False},
)
ONNX = exports.test_threads_that_share_a_session_each_get_their_own_batch, {}
TRAIN, EXPORT, EVAL = "trunkhub_train.", "trunkhub_export.", "trunkhub_eval."


def stay(self, *_, **__):
    return self


def seed_the_cpu(device, *keys):
    torch.default_generator.manual_seed(random_seed(*keys))


def read_the_flag(self, bad, end_step=GradScaler.end_step):
    if bad:
        end_step(self, bad)


FAULTS = {
    "heads stay on the host": (STEP, "same device", {TRAIN + "engine.step.Objective.to": stay}),
    "a step reads a flag": (
        STEP,
        "synchronizing",
        {TRAIN + "engine.optimizers.GradScaler.end_step": read_the_flag},
    ),
    "momentum has another layout": (
        SKIP,
        "layout",
        {"torch.zeros_like": lambda like: like.new_zeros(like.shape)},
    ),
    "only the CPU is seeded": (
        REPLAY,
        "not close",
        {TRAIN + "engine.step.seed_generators": seed_the_cpu},
    ),
    "a resume leaves the optimiser behind": (
        RESUME,
        "same device",
        {
            "torch.optim.Optimizer._process_value_according_to_param_policy": lambda _, t, *k: (
                t.cpu()
            )
        },
    ),
    "a probe's result stays on the device": (
        PROBE,
        "to numpy",
        {EVAL + "probes.lbfgs.Backend.get": lambda self, array: np.asarray(array)},
    ),
    "features are computed in TF32": (
        SCRIPT,
        "TF32|differs",
        {EXPORT + "running.backends.pytorch.without_tf32": nullcontext},
    ),
    "TF32 is traced": (
        SCRIPT,
        "TF32|differs",
        {
            EXPORT + "writing.programs.without_tf32": nullcontext,
            EXPORT + "running.backends.pytorch._forbid_tf32": stay,
        },
    ),
    "a bound input is not waited for": (
        ONNX,
        "Not equal",
        {f"{runtime.__name__}._Binding.synchronize_inputs": stay},
    ),
    "apple: float64 in the class means": (
        RESUME,
        "float64",
        {TRAIN + "losses.class_means.is_mps": lambda _: False},
    ),
    "apple: float64 in the probe": (
        PROBE,
        "float64",
        {EVAL + "protocols.probing.is_mps": lambda _: False},
    ),
    "apple: the kernel is trusted to skip": (
        SKIP,
        "not equal",
        {TRAIN + "engine.optimizers.is_mps": lambda _: False},
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, request, monkeypatch):
    (test, given), message, changes = FAULTS[fault]
    wanted = inspect.signature(test).parameters.keys() - given.keys()
    fixtures = {name: request.getfixturevalue(name) for name in wanted}
    if fault.startswith("apple"):
        request.getfixturevalue("apple")
    for target, replacement in changes.items():
        monkeypatch.setattr(target, replacement)
    with pytest.raises((AssertionError, RuntimeError, TypeError, TrunkhubError), match=message):
        test(**given, **fixtures)
