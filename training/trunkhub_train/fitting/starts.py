"""Which pretrained backbones a call of `fit` compares, at which size and with which crop."""

import math
import os

from trunkhub import ImageSet, InputError
from trunkhub.core.console import log
from trunkhub.core.errors import as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import resolve_device
from trunkhub.core.sizes import CropMode, SizeLike
from trunkhub.models.resolver import resolve_model
from trunkhub_train.fitting.activations import cache_of
from trunkhub_train.fitting.backbone import Backbone, load_backbone
from trunkhub_train.fitting.budget import CLOSING_SECONDS
from trunkhub_train.fitting.folder import FitFolder
from trunkhub_train.options import DEFAULT_INIT, GPU_IMAGE_SIZE, GPU_INIT, FitOptions

_MOST_IMAGES_AT_GPU_SIZE = 5000  # whose tokens take 9 GB of disk
_CROP_SHARE = 0.1  # of the budget, which trying a crop may take


def given_inits(options: FitOptions) -> list[PathLike]:
    given = options["init"] or []
    return [given] if isinstance(given, str | os.PathLike) else list(dict.fromkeys(given))


def load_starts(options: FitOptions, images: ImageSet, run: FitFolder) -> list[Backbone]:
    """Load each start to see the whole image. With a GPU, the default one is larger."""
    inits = given_inits(options)
    size: SizeLike | None = options["image_size"]
    if not inits:
        has_gpu = resolve_device(options["device"]).type == "cuda"
        inits = [GPU_INIT if has_gpu else DEFAULT_INIT]
        if has_gpu and size is None and len(images) <= _MOST_IMAGES_AT_GPU_SIZE:
            size = GPU_IMAGE_SIZE
    for init in inits:
        folder = resolve_model(init).folder
        if folder and folder.resolve() == run.model.resolve():
            raise InputError(
                f"{as_option('init')} is the model that this run would replace; choose another "
                f"{as_option('out')}"
            )
    mode: CropMode = options["crop_mode"] or "squash"
    return [
        load_backbone(init, images, size=size, crop_mode=mode, device=options["device"])
        for init in inits
    ]


def within_budget(
    starts: list[Backbone], images: ImageSet, options: FitOptions, run: FitFolder
) -> list[Backbone]:
    """Add the first start's centre crop if that is cheap, and warn early of a budget too small."""
    seconds = 60 * options["time"]
    if not seconds:
        return starts
    speeds = [start.seconds_per_image(images) for start in starts]
    missing = [int((~cache_of(start, "pooled", images).held).sum()) for start in starts]
    needed = CLOSING_SECONDS + sum(map(math.prod, zip(speeds, missing, strict=True)))
    if needed > seconds:
        log.warning(
            "%s is too small: without fine-tuning this takes about %d min. A smaller %s is faster",
            as_option("time"),
            math.ceil(needed / 60),
            as_option("image_size"),
        )
    if run.record.tries_crop is None:  # a resumed run keeps its answer
        is_cheap = speeds[0] * len(images) <= _CROP_SHARE * seconds
        run.update(tries_crop=options["crop_mode"] is None and is_cheap)
    if not run.record.tries_crop:
        return starts
    first = starts[0]
    cropped = load_backbone(
        first.init, images, size=first.size, crop_mode="center", device=options["device"]
    )
    return [*starts, cropped]
