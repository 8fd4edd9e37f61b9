"""The same loop on CUDA. `make gpu` runs these."""

import pytest
import torch

import trunkhub
from tests.training.toys import lines_of, make_trainer, toy
from trunkhub.distributed import DistributedContext
from trunkhub_train import train
from trunkhub_train.engine.batches import load
from trunkhub_train.methods.registry import METHODS

pytestmark = pytest.mark.gpu
GPU = DistributedContext(torch.device("cuda", 0))


@pytest.mark.parametrize("name", METHODS)
def test_a_step_matches_the_cpus_and_never_waits_for_the_gpu(name, styles):
    options = toy(method=name, cdl="self", precision="fp32", ema=0.9, optimizer__clip=1)
    on_cpu, batches = make_trainer("ce-tiny", options, styles)
    on_gpu, _ = make_trainer("ce-tiny", options, styles, GPU)
    first, *others = load(batches, range(4), 1, GPU)
    found, expected = on_gpu.train_step(first), on_cpu.train_step(batches[0])
    assert found["loss/cdl"].item() == pytest.approx(expected["loss/cdl"].item(), rel=0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for inputs in others:
            on_gpu.train_step(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert on_gpu.scaler.skipped == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "bf16"},
        {"precision": "fp16", "optimizer": "lars", "optimizer.bias_lr": 1e-4, "optimizer.lr": 1},
        {"micro_batch_size": 4, "model_args.drop_path_rate": 0.1},
        {"compile": True},
    ],
)
def test_training_learns_on_one_gpu_and_on_two(changes, clothes, tmp_path):
    options = toy(device="cuda", epochs=20, workers=2) | changes
    folder = train(
        "supdcl-tiny", options, data=clothes, out=tmp_path, nproc=min(2, torch.cuda.device_count())
    )
    losses = [line["loss"] for line in lines_of(tmp_path) if line.get("loss")]
    assert losses[-1] < 0.7 * losses[0]
    model = trunkhub.create_model(folder, pretrained=True).eval()
    assert model(torch.zeros(1, 3, 32, 32)).isfinite().all()
