"""What the distributed tests run on each rank. The same functions also run on one process."""

import torch

from tests.training.toys import make_trainer, tensors_of
from trunkhub.core.distributed import init_distributed
from trunkhub_train.engine.monitor import Monitor


def run_cases(cases, data, out):
    """Save each case's losses, gradients and state, in float64 so that rounding hides nothing."""
    torch.set_default_dtype(torch.float64)
    try:
        with init_distributed("cpu") as dist:
            found = {name: _run(*case, data, dist) for name, case in cases.items()}
            if dist.rank == dist.world_size - 1:
                torch.save(found, out)
    finally:
        torch.set_default_dtype(torch.float32)


def _run(recipe, overrides, steps, data, dist):
    trainer, batches = make_trainer(recipe, overrides, data, dist)
    found = {"metrics": trainer.backward(trainer.phases[0], batches[0])}
    for module in (trainer.encoder, trainer.objective):
        found[type(module).__name__] = {
            name: p.grad.clone() for name, p in module.named_parameters() if p.grad is not None
        }
    for step in range(steps):
        trainer.train_step(batches[step])
    if steps:
        # The last bits of the tables' fixed-point sums follow the rounding of what they count.
        state = tensors_of(trainer.state_dict())
        found["state"] = {
            key: t / 2**36 if key.endswith(".sums") else t for key, t in state.items()
        }
    if trainer.plan.validation is not None:
        measured = Monitor(trainer).measure(*trainer.evaluation_model())
        found["validation"] = {key: measured[key] for key in ("val/images", "val/top1")}
    return found
