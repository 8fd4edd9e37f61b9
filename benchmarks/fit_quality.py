"""Set `fit` beside two plain scripts, on seen and unseen classes.

    python benchmarks/fit_quality.py DATA --out DIR [--time MINUTES] [--plain]

Everything trains on the even classes. Test images then query the training images, of those classes
(seen) and of the odd ones (unseen). With `--plain`, a plain timm script fine-tunes for as long as
`fit` took. All models are scored in bfloat16 where `fit` would use it.
"""

import argparse
import io
import itertools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from trunkhub import Dataset, ImageSet, create_model, open_data
from trunkhub.core.hardware import has_native_bf16, keep_freed_memory
from trunkhub.models.config import architecture_of, timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.resolver import resolve_model
from trunkhub.models.saving import save_model
from trunkhub_eval.metrics.neighbours import rank_gallery
from trunkhub_export import accelerate, load_extractor
from trunkhub_export.running.cache import extract
from trunkhub_train import fit
from trunkhub_train.options import DEFAULT_INIT


def features(model: Any, data: Dataset) -> list[Any]:
    """Return the training images' features and labels, and then the test images'."""
    extractor = accelerate(load_extractor(model), precision="auto", images=data.images)
    parts = [extract(extractor, data.split(name)) for name in ("train", "test")]
    return [array for part in parts for array in (part.values, part.labels)]


def mean_ap(arrays: list[Any]) -> float:
    return round(100 * float(rank_gallery(*arrays).average_precision.mean()), 1)


def plain_fine_tuning(images: ImageSet, seconds: float, out: Path) -> Path:
    """Train all blocks with cross-entropy, at a rate that suits DINOv2, until the time is up."""
    began = time.monotonic()
    torch.manual_seed(0)
    model: Any = create_model(DEFAULT_INIT, True, num_classes=len(images.classes))
    settings = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**settings, is_training=True, scale=(0.35, 1))
    backbone = [p for name, p in model.named_parameters() if not name.startswith("head.")]
    groups = [{"params": backbone}, {"params": model.head.parameters()}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05)
    epochs = (torch.randperm(len(images)).split(32) for _ in itertools.count())
    for rows in itertools.chain.from_iterable(epochs):
        if (done := (time.monotonic() - began) / seconds) >= 1:
            break
        for group, peak in zip(optimizer.param_groups, (2e-5, 3e-3), strict=True):
            group["lr"] = peak * min(10 * done, (1 + np.cos(np.pi * done)) / 2)
        files = (Image.open(io.BytesIO(images.read(row))) for row in rows.tolist())
        batch = torch.stack([transform(file.convert("RGB")) for file in files])
        with torch.autocast("cpu", torch.bfloat16, enabled=has_native_bf16()):
            logits = model(batch)
        torch.nn.functional.cross_entropy(
            logits.float(), torch.tensor(images.labels)[rows]
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
    architecture, arguments = architecture_of(resolve_model(DEFAULT_INIT))
    config = timm_config(
        model,
        architecture=architecture,
        model_args=arguments,
        preprocessing=preprocessing_of(model),
        label_names=images.classes,
    )
    return save_model(model, out, config, name="plain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time", type=float, default=30.0)
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    keep_freed_memory()
    seen, unseen = (open_data(f"{options.data}::classes={first}::2") for first in (0, 1))

    def show(route: str, arrays: list[Any], model: Any, **more: Any) -> None:
        maps = {"seen": mean_ap(arrays), "unseen": mean_ap(features(model, unseen))}
        print(json.dumps({"route": route, **maps, **more}), flush=True)

    result = fit(seen, options.out / "fit", time=options.time)
    chosen = next(each.name for each in result.candidates if each.chosen)
    top1 = result.test["model"]["top1"]
    show("fit", features(result, seen), result, top1=top1, seconds=result.seconds, chosen=chosen)
    frozen = features(DEFAULT_INIT, seen)
    top1 = 100 * LogisticRegression(max_iter=1000).fit(*frozen[:2]).score(*frozen[2:])
    show("frozen, with scikit-learn", frozen, DEFAULT_INIT, top1=top1)
    if options.plain:
        if not (folder := options.out / "plain").exists():
            plain_fine_tuning(seen.split("train"), result.seconds, folder)
        tuned, head = features(folder, seen), load_extractor(folder, device="cpu").head
        top1 = 100 * np.mean(head(tuned[2]).argmax(axis=1) == tuned[3])
        show("plain fine-tuning", tuned, folder, top1=top1)


if __name__ == "__main__":
    main()
