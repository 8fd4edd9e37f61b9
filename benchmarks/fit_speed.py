"""Time `fit --time 0`, on an otherwise idle machine.

    python benchmarks/fit_speed.py photos DATA    # target: no slower than timm with scikit-learn
    python benchmarks/fit_speed.py scale          # target: under 5 minutes and 4 GB

`photos` writes DATA as class folders and starts from an empty cache. `scale` gives `fit` 100,000
tiny images of 1,000 classes, whose synthetic features are in the cache already.
"""

import argparse
import io
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import timed
from PIL import Image

from trunkhub import open_data
from trunkhub.models.resolver import resolve_model
from trunkhub.models.stored import fetch
from trunkhub_export import accelerate, load_extractor
from trunkhub_export.running.cache import Features, remember
from trunkhub_train.options import DEFAULT_INIT

PLAIN = """
import sys, timm, torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder

model = timm.create_model("local-dir:" + sys.argv[1], pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

@torch.inference_mode()
def features(split):
    images = ImageFolder(f"{sys.argv[2]}/{split}", transform)
    loader = torch.utils.data.DataLoader(images, 16)
    return torch.cat([model(batch) for batch, _ in loader]).numpy(), images.targets

print(LogisticRegression(max_iter=1000).fit(*features("train")).score(*features("test")))
"""


def run_fit(data: Path) -> float:
    return timed(
        "fit", "-m", "trunkhub_cli", "fit", data, "--out", data.parent / "run", "--time", 0
    )


def photos(data: str, scratch: Path) -> None:
    for split, images in open_data(data).splits.items():
        for row, label in enumerate(images.labels):
            (folder := scratch / "photos" / split / images.classes[label]).mkdir(
                parents=True, exist_ok=True
            )
            (folder / f"{row}.jpg").write_bytes(images.read(row))
    weights = fetch(resolve_model(DEFAULT_INIT), weights=True).folder
    plain = timed("timm and scikit-learn", "-c", PLAIN, weights, scratch / "photos")
    print(f"fit takes {run_fit(scratch / 'photos') / plain:.2f} of the script's time")


def scale(scratch: Path, count: int = 100_000, classes: int = 1000) -> None:
    rng, files = np.random.default_rng(0), []
    for pixels in rng.integers(0, 256, (count, 8, 8, 3), np.uint8):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        files.append({"bytes": file.getvalue(), "path": f"{len(files)}.png"})
    labels = [f"class {row % classes}" for row in range(count)]
    pq.write_table(pa.table({"image": files, "label": labels}), data := scratch / "many.parquet")
    images = open_data(data).images
    values = rng.standard_normal((classes, 384), np.float32)[images.labels]
    values += rng.standard_normal(values.shape, np.float32) * np.linspace(
        0.5, 5, 384, dtype=np.float32
    )
    extractor = load_extractor(DEFAULT_INIT, device="cpu")
    for each in (extractor, accelerate(extractor, precision="bf16")):
        remember(each, Features(images, values))
    run_fit(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["photos", "scale"])
    parser.add_argument("data", nargs="?")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRUNKHUB_CACHE"] = f"{scratch}/cache"
        photos(options.data, Path(scratch)) if options.what == "photos" else scale(Path(scratch))


if __name__ == "__main__":
    main()
