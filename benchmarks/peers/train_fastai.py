"""Fine-tune with fastai for some seconds, in fastai's own environment.

    python train_fastai.py PHOTOS MODEL SECONDS ANSWERS.json BASE_LR

This is `fine_tune` with fastai's augmentation, on every training image. Its one cycle follows the
clock in place of a number of epochs, so that it ends just as the time does. The epoch before it,
with a frozen body, is cut short if it would take over half of the time.
"""

import json
import sys
import time
from pathlib import Path

from fastai.vision import all as fastai

IMAGE_SIZE = 224
BATCH_SIZE = 32
MOST_EPOCHS = 10_000


class FollowTheClock(fastai.Callback):
    """Hurry the schedule, if need be, so that it ends by the deadline."""

    order = fastai.ParamScheduler.order - 1

    def __init__(self, deadline: float) -> None:
        self.began = time.monotonic()
        self.deadline = deadline

    def before_batch(self) -> None:
        now = time.monotonic()
        if now >= self.deadline:
            raise fastai.CancelFitException
        share_of_time = (now - self.began) / (self.deadline - self.began)
        self.learn.pct_train = max(self.learn.pct_train, share_of_time)


def main(photos: Path, model: str, seconds: float, answers: Path, base_lr: float) -> None:
    began = time.monotonic()
    fastai.set_seed(0)
    block = fastai.DataBlock(
        blocks=(fastai.ImageBlock, fastai.CategoryBlock),
        get_items=fastai.get_image_files,
        get_y=fastai.parent_label,
        splitter=fastai.IndexSplitter([]),
        item_tfms=fastai.Resize(IMAGE_SIZE, method="squish"),
        batch_tfms=fastai.aug_transforms(),
    )
    loaders = block.dataloaders(photos / "train", bs=BATCH_SIZE, num_workers=0)
    learner = fastai.vision_learner(loaders, model)

    clock = FollowTheClock(began + seconds / 2)
    learner.fit_one_cycle(1, slice(base_lr), pct_start=0.99, cbs=clock)  # the new head alone
    learner.unfreeze()
    rates = slice(base_lr / 200, base_lr / 2)
    clock = FollowTheClock(began + seconds)
    learner.fit_one_cycle(MOST_EPOCHS, rates, pct_start=0.3, div=5.0, cbs=clock)
    spent = time.monotonic() - began

    files = fastai.get_image_files(photos / "test")
    probabilities, _ = learner.get_preds(dl=loaders.test_dl(files))
    labels = [loaders.vocab[index] for index in probabilities.argmax(dim=1)]
    by_name = {file.name: label for file, label in zip(files, labels, strict=True)}
    answers.write_text(json.dumps({"seconds": spent, "answers": by_name}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]), float(sys.argv[5]))
