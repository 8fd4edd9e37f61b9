"""The same loop on CUDA. `make gpu` runs these, and `make test-standin` without a GPU."""

import pytest
import torch

import trunkhub
from tests.training.toys import lines_of, make_trainer, toy
from trunkhub.core.distributed import DistributedContext
from trunkhub_train import train
from trunkhub_train.engine.batches import load
from trunkhub_train.methods.registry import METHODS, method_class

pytestmark = pytest.mark.gpu
GPU = DistributedContext(torch.device("cuda", 0))


@pytest.mark.parametrize("name", METHODS)
def test_a_step_matches_the_cpus_and_never_waits_for_the_gpu(name, styles):
    options = toy(method=name, cdl="self", precision="fp32", ema=0.9, optimizer__clip=1)
    options |= {"method.gan_width": 4} if method_class(name).sees_images else {}
    on_cpu, batches = make_trainer("ce-tiny", options, styles)
    on_gpu, _ = make_trainer("ce-tiny", options, styles, GPU)
    first, second = load(batches, range(2), 1, GPU)
    found, expected = on_gpu.train_step(first), on_cpu.train_step(batches[0])
    assert found["loss/cdl"].item() == pytest.approx(expected["loss/cdl"].item(), rel=0.01)
    on_gpu.step = on_gpu.plan.steps_per_epoch - 1  # an epoch's last step does the most
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu.train_step(second)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert on_gpu.scaler.skipped == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "bf16"},
        {"precision": "fp16", "optimizer": "lars", "optimizer.bias_lr": 1e-4, "optimizer.lr": 1},
        {"micro_batch_size": 4, "model_args.drop_path_rate": 0.1},
        pytest.param({"compile": True}, marks=pytest.mark.real_gpu("torch.compile")),
    ],
)
def test_training_learns_on_one_gpu_and_on_two(changes, clothes, tmp_path, standin):
    epochs, fraction = (5, 1.0) if standin else (20, 0.7)
    options = toy(device="cuda", epochs=epochs, workers=2) | changes
    folder = train(
        "supdcl-tiny", options, data=clothes, out=tmp_path, nproc=min(2, torch.cuda.device_count())
    )
    losses = [line["loss"] for line in lines_of(tmp_path) if line.get("loss")]
    assert losses[-1] < fraction * losses[0]
    model = trunkhub.create_model(folder, pretrained=True).eval()
    assert model(torch.zeros(1, 3, 32, 32)).isfinite().all()
