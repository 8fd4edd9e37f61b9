"""Compare fine-tuning settings on validation images. No test image is read.

    python tools/finetune_tuning.py DATA... --set init=MODEL --try "" --try freeze=0.5

Each run trains `cdl-finetune` on the even classes, less a fifth of their images. That fifth then
queries the rest (seen mAP), and each training image of the odd classes queries the others (unseen
mAP). Every `--average` is scored from the same run. One JSON line is printed for each score.
"""

import argparse
import copy
import json
import time

import numpy as np
import torch

from trunkhub import ImageSet, open_data
from trunkhub.core.distributed import DistributedContext
from trunkhub.core.hardware import autocast, keep_freed_memory
from trunkhub.models.features import pool
from trunkhub_eval.metrics.neighbours import rank_gallery
from trunkhub_train import load_recipe
from trunkhub_train.engine.cutting import cut_after_frozen
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.plan import make_plan

CPU = DistributedContext(torch.device("cpu"))


class Scorer:
    """Keeps the frozen blocks' outputs for the validation images, which no setting changes."""

    def __init__(self, trainer: Trainer, unseen: ImageSet) -> None:
        self.sets = [trainer.plan.train, trainer.plan.validation, unseen]
        frozen = cut_after_frozen(trainer.backbone.model).frozen
        prepare = trainer.backbone.preprocessing
        with torch.no_grad(), autocast(CPU.device, trainer.encoder.autocast):
            self.outputs = [
                [
                    frozen(torch.from_numpy(prepare([images.image(i) for i in rows.tolist()])))
                    for rows in torch.arange(len(images)).split(16)
                ]
                for images in self.sets
            ]

    @torch.no_grad()
    def __call__(self, trainer: Trainer) -> dict[str, float]:
        model = trainer.backbone.model
        trained = cut_after_frozen(model).trained
        with autocast(CPU.device, trainer.encoder.autocast):
            features = [torch.cat([pool(model, trained(x)) for x in each]) for each in self.outputs]
        train, val, unseen = (
            (values.float().numpy(), images.labels)
            for values, images in zip(features, self.sets, strict=True)
        )
        found = {
            "seen": rank_gallery(*train, *val),
            "unseen": rank_gallery(*unseen, *unseen, leave_one_out=True),
        }
        return {k: round(100 * float(np.mean(v.average_precision)), 1) for k, v in found.items()}


def tune(data: str, common: list[str], trials: list[str], averages: list[float]) -> None:
    seen, unseen = (open_data(f"{data}::classes={first}::2") for first in (0, 1))
    scorers = {}
    caches = {}

    def report(trial: str, **values: float) -> None:
        print(
            json.dumps({"data": seen.name, "set": " ".join(common), "try": trial, **values}),
            flush=True,
        )

    for trial in trials:
        recipe = load_recipe("cdl-finetune", ["validation.hold_out=0.2", *common, *trial.split()])
        trainer = Trainer(make_plan(recipe, seen, 1), CPU)
        depth = trainer.plan.recipe.freeze
        if depth not in scorers:
            scorers[depth] = Scorer(trainer, unseen.labelled("train"))
            start_map = round(Monitor(trainer).measure_pretrained()["train/map"], 1)
            report("frozen", **scorers[depth](trainer), train_map=start_map)
        if trainer.frozen_cache is not None:
            trainer.frozen_cache = caches.setdefault(
                (depth, recipe.seed, recipe.augment), trainer.frozen_cache
            )
        model = trainer.backbone.model
        batches = trainer.batches()
        initial = copy.deepcopy(model.state_dict())
        start = time.perf_counter()
        for step in range(trainer.plan.steps):
            trainer.train_step(batches[step])
        seconds = round(time.perf_counter() - start)
        final = copy.deepcopy(model.state_dict())
        for weight in averages:
            model.load_state_dict(
                {
                    k: t.lerp(initial[k], weight) if t.is_floating_point() else t
                    for k, t in final.items()
                }
            )
            report(trial, init_weight=weight, **scorers[depth](trainer), seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--set", default="", help="recipe options for every run")
    parser.add_argument("--try", dest="trials", action="append", help="those of one run")
    parser.add_argument("--average", type=float, nargs="+", default=[0.0, 0.25, 0.5])
    options = parser.parse_args()
    keep_freed_memory()
    for data in options.data:
        tune(data, options.set.split(), options.trials or [""], options.average)


if __name__ == "__main__":
    main()
