"""Fine-tuning within `fit`'s time: a trial on the first fold, then a run on all images."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trunkhub import Dataset, ImageSet, Preprocessing
from trunkhub.console import log, muted
from trunkhub.files import PathLike
from trunkhub.hardware import Device
from trunkhub.models.config import architecture_of
from trunkhub.models.resizing import traits_of
from trunkhub.models.resolver import resolve_model
from trunkhub_train.engine.dry_run import DryRunEstimate
from trunkhub_train.engine.plan import make_plan
from trunkhub_train.fitting.candidates import Candidate
from trunkhub_train.fitting.folder import FitFolder
from trunkhub_train.options import Favour
from trunkhub_train.recipes.loading import load_recipe
from trunkhub_train.training import train

RECIPE = "cdl-finetune"
CLOSING_SECONDS = 60
"""What the adapters, the export and the report take after the last training step."""

_FEWEST_EPOCHS = 4
_PASSES_AN_EPOCH = 1.3  # an epoch of RECIPE costs about so many forward passes over its images


def reason_not_to_tune(frozen: Candidate, adapted: list[Candidate], favour: Favour) -> str | None:
    """Return why fine-tuning is unlikely to help, or None if it is worth a trial.

    It helps new classes where the frozen model finds the data hard, or where even a linear map
    learns something that carries over to them. Elsewhere it mostly forgets.
    """
    if not len(frozen.known):
        return "there are too few images to validate it on"
    if favour == "new" and not len(frozen.new):
        return "its effect on new classes cannot be measured"
    if favour == "known" or not len(frozen.new):
        reached = max(candidate.known.mean() for candidate in adapted)
        return f"known classes are at {reached:.1f} mAP without it" if reached >= 98 else None
    carried = max(candidate.new.mean() for candidate in adapted) - frozen.new.mean()
    if frozen.known.mean() >= 75 and carried < 2:
        return "the frozen model suits these classes, so it would mostly forget others"
    return None


@dataclass(frozen=True)
class FineTuner:
    init: PathLike
    like: Preprocessing
    """The frozen start's, whose shape and crop mode the runs keep."""
    data: Dataset
    run: FitFolder
    device: Device
    deadline: float
    """On the monotonic clock."""

    def trial(self, images: ImageSet, scored: int, size: int, *, fixed: bool) -> Path | None:
        """Train on `images` as the final run could on all. Return the model, if there is time."""
        if "trial" not in self.run.record.sizes:
            if (chosen := self._size_both(len(images), scored, size, fixed)) is None:
                return None
            self.run.update(sizes={"trial": chosen})
        return self._train("trial", images)

    def final(self) -> Path:
        """Train on all images, with fewer epochs than the trial if the time left requires it."""
        sizes, images = self.run.record.sizes, self.data.splits["train"]
        if "final" not in sizes:
            size, epochs = sizes["trial"]["image_size"], sizes["trial"]["epochs"]
            found = self._estimate(size, epochs)
            closing = CLOSING_SECONDS + self._extraction(found, epochs, self._images)
            affordable = int(epochs * (self._left - closing) / found.seconds)
            chosen = {"image_size": size, "epochs": max(min(epochs, affordable), epochs // 2)}
            if (late := found.seconds * chosen["epochs"] / epochs + closing - self._left) > 60:
                log.warning("This will end about %d minutes past --time", round(late / 60))
            self.run.update(sizes=sizes | {"final": chosen})
        return self._train("final", images)

    def _size_both(
        self, trial_images: int, scored: int, size: int, fixed: bool
    ) -> dict[str, int] | None:
        """Give up pixels first, down to half of the side, and then epochs."""
        step = max(8, traits_of(*architecture_of(resolve_model(self.init))).patch_size)
        least = size if fixed else min(size, max(64, size // 2))
        sizes = range(size, least - 1, -step)
        timed, train_images = sizes[len(sizes) // 2], len(self.data.splits["train"])
        with muted():
            full = make_plan(
                load_recipe(RECIPE, self._options(timed, None)), self._on(None), 1
            ).epochs
        found = self._estimate(timed, full)

        def seconds(side: int, epochs: int) -> float:
            # The first epochs fill the cache of frozen outputs, so they cost the most.
            runs = found.seconds * (1 + trial_images / train_images) * (0.25 + 0.75 * epochs / full)
            features = self._extraction(found, full, scored + self._images)
            return (runs + features) * (side / timed) ** 2 + 2 * CLOSING_SECONDS

        plans = [(side, full) for side in sizes]
        plans += [(sizes[-1], epochs) for epochs in range(full - 1, _FEWEST_EPOCHS - 1, -1)]
        for side, epochs in plans:
            if seconds(side, epochs) <= self._left:
                minutes = math.ceil(seconds(side, epochs) / 60)
                log.info(
                    "Fine-tuning at %d px for %d epochs: up to %d minutes more",
                    side,
                    epochs,
                    minutes,
                )
                return {"image_size": side, "epochs": epochs}
        missing = math.ceil((seconds(*plans[-1]) - self._left) / 60)
        log.warning(
            "--time is too small to fine-tune, which may help here; add %d minutes or more", missing
        )
        return None

    def _train(self, name: str, images: ImageSet) -> Path:
        sizes = self.run.record.sizes[name]
        options = self._options(sizes["image_size"], sizes["epochs"])
        return train(RECIPE, options, data=self._on(images), out=self.run.training / name)

    def _estimate(self, size: int, epochs: int) -> DryRunEstimate:
        log.info("Timing a few training steps")
        return train(RECIPE, self._options(size, epochs), data=self._on(None), dry_run=True)

    def _extraction(self, found: DryRunEstimate, epochs: int, images: int) -> float:
        return images * found.seconds / (_PASSES_AN_EPOCH * epochs * len(self.data.splits["train"]))

    def _options(self, size: int, epochs: int | None) -> dict[str, Any]:
        _, height, width = self.like.input_size
        options = {
            "init": str(self.init),
            "image_size": size if height == width else [height, width],
            "crop_mode": self.like.crop_mode,
            "crop_pct": min(1.0, self.like.crop_pct),
            "epochs": epochs,
            "device": self.device,
        }
        return options | {"validation.hold_out": 0, "validation.every": epochs}

    def _on(self, images: ImageSet | None) -> Dataset:
        return replace(self.data, splits={"train": images or self.data.splits["train"]})

    @property
    def _images(self) -> int:
        return sum(len(self.data.splits.get(name, ())) for name in ("train", "test"))

    @property
    def _left(self) -> float:
        return self.deadline - time.monotonic()
