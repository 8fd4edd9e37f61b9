"""A run that is counted, against real steps and published figures."""

import pytest
import torch
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from tests.training.toys import make_trainer, toy
from trunkhub import InputError
from trunkhub_train import load_recipe, plan_run
from trunkhub_train.engine.counting import StepCounter
from trunkhub_train.methods.registry import METHODS, method_class

SIZES = {"images": 1000, "classes": 4}
RESNET = toy(image_size=64, batch_size=48, precision="fp32")
VIT = RESNET | {"arch": "test_vit", "model_args": {"img_size": 64, "patch_size": 8}}


def peak_of_a_real_step(recipe, changes, data):
    """Return the most bytes that torch's allocator holds, from building the model to two steps."""
    batch = make_trainer(recipe, changes, data)[1][0]
    with profile(profile_memory=True) as profiler:
        trainer, _ = make_trainer(recipe, changes, data)
        inputs = batch._replace(pixels=batch.pixels.clone())
        for _ in range(2):
            trainer.train_step(inputs)
    events = [
        each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    events.sort(key=lambda event: event.start_ns())
    peak = torch.tensor([event.nbytes() for event in events]).cumsum(0).max().item()
    # On a CPU, NumPy allocates the normalised images, out of the profiler's sight.
    return peak + 4 * inputs.pixels[:, : changes.get("micro_batch_size")].numel()


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("supdcl-tiny", RESNET),
        pytest.param("supdcl-tiny", RESNET | {"micro_batch_size": 24}, marks=pytest.mark.slow),
        pytest.param("ce-tiny", VIT, marks=pytest.mark.slow),
        pytest.param(
            "ce-tiny",
            RESNET | {"arch": "resnet50", "model_args": {}, "batch_size": 24},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_counted_memory_is_that_of_a_real_step(recipe, changes, clothes):
    counted = plan_run(recipe, changes, data=clothes).memory
    real = peak_of_a_real_step(recipe, changes, clothes)
    assert counted == pytest.approx(real, rel=0.15)


def test_the_counted_operations_are_those_of_a_real_step_in_micro_batches(clothes):
    changes = RESNET | {"micro_batch_size": 24}
    trainer, batches = make_trainer("supdcl-tiny", changes, clothes)
    with FlopCounterMode(display=False) as counter:
        trainer.train_step(batches[0])
    plan = plan_run("supdcl-tiny", changes, data=clothes)
    assert plan.steps == trainer.plan.steps
    assert plan.flops == plan.steps * counter.get_total_flops()


def test_the_micro_batch_is_the_largest_that_fits():
    def plan(size, **more):
        return plan_run("ce-tiny", RESNET | {"micro_batch_size": size}, **SIZES, **more)

    room = 1.01 * plan(16).memory / 0.85 / 2**30
    assert plan(None, gpu_memory=room).micro_batch_size == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "multiplications"), [("ce-resnet50-in1k", 4.1e9), ("ce-deit-s-in1k", 4.6e9)]
)
def test_an_image_costs_three_times_the_published_forward_pass(recipe, multiplications):
    plan = plan_run(recipe, nproc=8)
    assert plan.flops / plan.steps / plan.batch_size == pytest.approx(6 * multiplications, rel=0.06)


@pytest.mark.slow
def test_the_papers_run_is_planned_without_data_or_a_gpu(cli):
    done = cli("train", "supdcl2048-in1k", "device=cuda", "--nproc", 4, "--dry-run")
    assert done.out.startswith("Steps:         620,000 of 2048 images"), done.err
    assert done.out.count("(estimate)") == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if not method_class(name).sees_images])
def test_every_methods_loss_runs_on_shapes_alone(name):
    counter = StepCounter(load_recipe("ce-tiny", toy(method=name)), num_classes=4)
    assert counter.heads(8).saved_bytes > 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "give `data`, or `images` and `classes`"),
        (SIZES | {"tflops": 0}, "`tflops` must be above 0"),
        (SIZES | {"nproc": 5}, "does not divide among 5 GPUs"),
        (SIZES | {"data": "sample"}, "one or the other"),
    ],
)
def test_what_cannot_be_planned_is_named(options, words):
    with pytest.raises(InputError, match=words):
        plan_run("ce-tiny", toy(), **options)


def test_training_still_needs_data(cli, tmp_path):
    assert "--data" in cli("train", "ce-tiny", "--out", tmp_path).err
