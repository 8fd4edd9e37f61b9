"""`plan_run`: what a recipe will need on GPUs, counted on a machine without them or the data."""

import math
from dataclasses import dataclass
from typing import Unpack

import torch

from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import Dataset
from trunkhub.data.resolver import open_data
from trunkhub_train.engine.counting import StepCounter
from trunkhub_train.methods.registry import method_class
from trunkhub_train.options import PlanOptions
from trunkhub_train.recipes.backbone_defaults import with_backbone_defaults
from trunkhub_train.recipes.files import bundled_origin
from trunkhub_train.recipes.loading import Overrides, load_recipe
from trunkhub_train.recipes.plan import (
    batch_size_and_epochs,
    check_model,
    make_plan,
    usual_hold_out,
)
from trunkhub_train.recipes.schema import FORMAT, Recipe

_GIB = 2**30
_USABLE = 0.85
"""The rest of a GPU is left for CUDA itself, the kernels' workspace and gaps between tensors."""
_GPU_MEMORY = 40.0
_TFLOPS = 50.0
_DATA_SIZES = {"in1k": (1_281_167, 1000), "tinyimagenet": (100_000, 200), "cifar100": (50_000, 100)}
"""The training images and the classes of the data set that a bundled recipe is named after."""


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """What `plan_run` counted. Every figure is an estimate, and none was timed."""

    images: int
    """The images that train, without those held out for validation."""
    classes: int
    """The number of classes."""
    steps: int
    """The optimiser steps of the whole run."""
    batch_size: int
    """Images in a step, over all GPUs."""
    gpus: int
    """The number of GPUs."""
    memory: int
    """The bytes that each GPU needs for the recipe as it is."""
    gpu_memory: float
    """The GiB that a GPU is taken to have."""
    micro_batch_size: int | None
    """The most images that fit it at a time. None if not even two do."""
    micro_batch_memory: int
    """The bytes that each GPU needs with that micro-batch, or with two images if none fits."""
    flops: int
    """The operations of the whole run with that micro-batch, without validation."""
    tflops: float
    """The speed that a GPU is taken to sustain."""

    @property
    def gpu_hours(self) -> float:
        """The hours of all GPUs together."""
        return self.flops / (self.tflops * 1e12) / 3600

    def __str__(self) -> str:
        share = self.batch_size // self.gpus
        needed = f"{self.micro_batch_memory / _GIB:.1f} GiB"
        if self.micro_batch_size is None:
            fitting = f"nothing, as two images at a time need {needed}"
        elif self.micro_batch_size == share:
            fitting = f"all {share} images at once"
        else:
            fitting = f"micro_batch_size={self.micro_batch_size}, in {needed}"
        rows = {
            "Steps": f"{self.steps:,} of {self.batch_size} images, for {self.images:,} training "
            f"images of {self.classes:,} classes",
            "Memory": f"{self.memory / _GIB:.1f} GiB a GPU, with {self.gpus} x {share} images",
            f"Fits {self.gpu_memory:g} GiB": fitting,
            "FLOPs": f"{self.flops:.3g}, with what fits",
            "GPU-hours": f"{self.gpu_hours:,.1f} at {self.tflops:g} TFLOP/s, so "
            f"{self.gpu_hours / self.gpus:,.1f} hours",
        }
        return "\n".join(f"{name + ':':<15}{text} (estimate)" for name, text in rows.items())


def plan_run(
    recipe: PathLike | Recipe,
    overrides: Overrides = (),
    *,
    data: PathLike | Dataset | None = None,
    nproc: int = 1,
    **options: Unpack[PlanOptions],
) -> RunPlan:
    """Estimate a run on GPUs by counting. It needs no GPU, and no data if their size is known.

    Args:
        recipe: A bundled recipe's name or a YAML file.
        overrides: `KEY=VALUE` strings, or a mapping, laid over the recipe.
        data: The labelled images, if they are at hand. They are only counted.
        nproc: The number of GPUs, over all machines.
        **options: The size of the data and of a GPU: see `PlanOptions`.

    Returns:
        The steps, the memory, the micro-batch that fits, the operations and the GPU-hours.
    """
    options = with_defaults(PlanOptions, options)
    for name, value in {"nproc": nproc, **options}.items():
        if isinstance(value, int | float) and not 0 < value < math.inf:
            raise InputError(f"{as_option(name)} must be above 0, not {value}")
    loaded = load_recipe(recipe, overrides)
    check_model(loaded)
    if method_class(loaded.method.name).sees_images:
        raise InputError(
            f"{loaded.method.name} runs networks of its own, which cannot be counted; "
            f"time it on a GPU, with {as_option('dry_run', True)} and {as_option('data')}"
        )

    if data is None:
        origin = None if isinstance(recipe, Recipe) else bundled_origin(recipe, FORMAT)
        images, classes = _data_size(loaded, origin, options)
    elif options["images"] or options["classes"]:
        raise InputError(
            f"{as_option('images')} and {as_option('classes')} stand in for {as_option('data')}; "
            "give one or the other"
        )
    else:
        plan = make_plan(loaded, open_data(data), nproc)
        images = len(plan.train)
        classes = len(plan.data.classes)
    batch_size, epochs = batch_size_and_epochs(loaded, images)
    if batch_size % nproc:
        raise InputError(f"batch_size {batch_size} does not divide among {nproc} GPUs")

    with torch.random.fork_rng([]):
        step = _Step(with_backbone_defaults(loaded), classes, batch_size, nproc)
    gpu_memory = options["gpu_memory"] or _GPU_MEMORY
    wanted = min(loaded.micro_batch_size or step.share, step.share)
    fitting = step.largest_micro_batch(_USABLE * gpu_memory * _GIB, wanted)
    steps = epochs * (images // batch_size)
    return RunPlan(
        images=images,
        classes=classes,
        steps=steps,
        batch_size=batch_size,
        gpus=nproc,
        memory=step.memory(wanted),
        gpu_memory=gpu_memory,
        micro_batch_size=fitting,
        micro_batch_memory=step.memory(fitting or 2),
        flops=steps * step.flops(fitting or 2),
        tflops=options["tflops"] or _TFLOPS,
    )


def _data_size(recipe: Recipe, origin: str | None, options: PlanOptions) -> tuple[int, int]:
    """Return the images that train and the classes, as stated or as the recipe's name implies."""
    words = (origin or "").split("-")
    usual = next((_DATA_SIZES[word] for word in words if word in _DATA_SIZES), (0, 0))
    images = options["images"] or usual[0]
    classes = options["classes"] or usual[1]
    if not 2 <= classes <= images:
        raise InputError(
            f"the size of the data is not known; give {as_option('data')}, or "
            f"{as_option('images')} and {as_option('classes')}, "
            "with two classes or more and an image of each"
        )
    hold_out = recipe.validation.hold_out
    if hold_out is None:
        hold_out = usual_hold_out(images, classes)
    return max(2, round(images * (1 - hold_out))), classes


class _Step:
    """The costs of one step on one of several GPUs, for any micro-batch."""

    def __init__(self, recipe: Recipe, classes: int, batch_size: int, gpus: int) -> None:
        counter = StepCounter(recipe, classes)
        method = counter.method
        self.share = batch_size // gpus
        self._gpus = gpus
        self._gathers = not method.per_sample
        self._passes = 1 + len(method.phases())

        # The backbone costs a constant, such as 16-bit copies of weights, plus so much an image.
        two = counter.backbone(2)
        three = counter.backbone(3)
        self._forward_flops = three.forward_flops - two.forward_flops
        self._backward_flops = three.backward_flops - two.backward_flops
        self._bytes_an_image = three.saved_bytes - two.saved_bytes
        constant_bytes = two.saved_bytes - 2 * self._bytes_an_image

        # Where the batch is gathered, every GPU runs the heads on all of it.
        heads = counter.heads(batch_size if self._gathers else max(2, self.share))
        self._head_flops = heads.forward_flops + heads.backward_flops

        weights = sum(each.nbytes for each in counter.parameters)
        trained = sum(each.nbytes for each in counter.parameters if each.requires_grad)
        moments = 2 if recipe.optimizer.name in ("adam", "adamw") else 1
        # Of what trains there are also its gradient, DDP's copy of that, and the start to average.
        copies = self._passes * moments + 1 + (gpus > 1) + bool(recipe.init_weight)
        state = weights * (2 if recipe.ema else 1) + trained * copies
        pixels = self.share * method.views * math.prod(counter.image_shape)
        self._fixed_bytes = state + pixels + constant_bytes + heads.saved_bytes

    def memory(self, micro_batch: int) -> int:
        return self._fixed_bytes + self._even(micro_batch) * self._bytes_an_image

    def largest_micro_batch(self, available: float, most: int) -> int | None:
        size = min(most, int((available - self._fixed_bytes) // self._bytes_an_image))
        return self._even(size) if size >= min(2, most) else None

    def flops(self, micro_batch: int) -> int:
        """Over all GPUs. A loss that needs the whole batch encodes its micro-batches twice."""
        forwards = 2 if self._gathers and micro_batch < self.share else 1
        backbone = self.share * (forwards * self._forward_flops + self._backward_flops)
        return self._gpus * self._passes * (backbone + self._head_flops)

    def _even(self, micro_batch: int) -> int:
        """The loop cuts a GPU's images into equal parts."""
        return math.ceil(self.share / math.ceil(self.share / micro_batch))
