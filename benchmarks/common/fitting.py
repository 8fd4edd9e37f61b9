"""Shortcuts for benchmarks that fit many models to the same images. Neither changes a score."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from trunkhub import Dataset, ImageSet
from trunkhub_export import load_extractor
from trunkhub_export.arrays import Floats, blocks
from trunkhub_export.running.cache import extract
from trunkhub_train import FitResult, fit
from trunkhub_train.fitting import closing
from trunkhub_train.fitting.activations import FrozenPass, run_frozen
from trunkhub_train.fitting.backbone import load_backbone


def fit_without_export(data: str | Path | Dataset, out: Path, **options: Any) -> FitResult:
    with mock.patch.object(closing, "export"):
        return fit(data, out, **options)


def frozen_pass(init: str, images: ImageSet) -> FrozenPass:
    """Return what `fit` computes of these images, which it caches for all its runs."""
    backbone = load_backbone(init, images, size=None, crop_mode="squash", device="cpu")
    return run_frozen(backbone, images, keep_trunk=False)


@torch.no_grad()
def embed(result: FitResult, init: str, images: ImageSet) -> Floats:
    """Embed images with the saved model. If its blocks are frozen, start from cached tokens."""
    extractor = load_extractor(result, device="cpu")
    (chosen,) = (candidate for candidate in result.candidates if candidate.chosen)
    is_as_cached = "fine-tuned" not in chosen.name and "centre crop" not in chosen.name
    tokens = frozen_pass(init, images).activations.tokens if is_as_cached else None
    if tokens is None:
        return extract(extractor, images).values
    rows = np.arange(len(images))
    batches = (tokens.take(rows[part], torch.device("cpu")) for part in blocks(len(rows), 32))
    return torch.cat([extractor.module.forward_head(batch) for batch in batches]).numpy()
