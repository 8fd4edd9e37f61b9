"""Time `embed` from image files against a timm DataLoader loop, and measure its peak memory.

    python benchmarks/export_embed.py FOLDER_OF_JPEGS

Targets: 1.4x the loop at its best number of workers; at ten times the images, memory within 10%.
The loop takes batches of 8, which a CPU runs faster than larger ones. Loading the model is timed
on neither side. The memory part needs Linux.
"""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from export_common import exported, parser, race, verdict

from trunkhub.hardware import usable_cores
from trunkhub_export import embed, load_extractor
from trunkhub_export.extractors.similarity import cosines

PEAK_MEMORY = """
import sys, trunkhub_export
trunkhub_export.embed(*sys.argv[1:], device="cpu")
print(open("/proc/self/status").read())
"""


def link_images(source: Path, folder: Path, count: int) -> Path:
    """Fill a class folder with `count` links to the images in `source`, repeating them."""
    files = sorted(p for p in source.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    (folder / "all").mkdir(parents=True)
    for index in range(count):
        file = files[index % len(files)]
        (folder / "all" / f"{index:07}{file.suffix}").symlink_to(file.resolve())
    return folder


@torch.inference_mode()
def timm_loop(model: torch.nn.Module, folder: Path, workers: int, out: Path) -> None:
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = timm.data.ImageDataset(str(folder), transform=transform)
    loader = torch.utils.data.DataLoader(images, batch_size=8, num_workers=workers)
    np.save(out, torch.cat([model(batch) for batch, _ in loader]).numpy())


def speed(name: str, file: Path, folder: Path, count: int, rounds: int) -> None:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    theirs, ours = folder.parent / "timm.npy", folder.parent / "ours.npy"
    loops = {
        f"timm loop, {workers} workers": partial(timm_loop, model, folder, workers, theirs)
        for workers in (0, usable_cores())
    }
    embeds = {
        label: partial(embed, load_extractor(source, device="cpu"), folder, ours, overwrite=True)
        for label, source in (("embed, eager", name), ("embed, ONNX", file))
    }
    seconds = race(loops | embeds, rounds)
    best = min(seconds[loop] for loop in loops)
    for runner, spent in seconds.items():
        print(f"  {runner:<24}{count / spent:7.1f} images/s{best / spent:7.2f}x")
    cosine = cosines(np.load(theirs), np.load(ours)).min()
    print(f"  ONNX at 1.4x: {verdict(best / seconds['embed, ONNX'] >= 1.4)}; cosine {cosine:.7f}")


def peak_megabytes(file: Path, folder: Path) -> float:
    command = [sys.executable, "-c", PEAK_MEMORY, file, folder, folder.with_suffix(".parquet")]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def memory(file: Path, source: Path, scratch: Path, count: int) -> None:
    few, many = (
        peak_megabytes(file, link_images(source, scratch / f"memory{n}", n))
        for n in (count, 10 * count)
    )
    print(
        f"  peak memory: {few:.0f} MB at {count} images, {many:.0f} MB at {10 * count} "
        f"({many / few - 1:+.1%}): {verdict(many <= 1.1 * few)}"
    )


if __name__ == "__main__":
    options = parser(__doc__, "a folder of photographs")
    options.add_argument("--images", type=int, default=200)
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--only", choices=("speed", "memory"))
    arguments = options.parse_args()
    source, count = Path(arguments.data), arguments.images
    for name in arguments.models:
        file = exported(name, arguments.work, "float32", "sample")
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            if arguments.only != "memory":
                folder = link_images(source, Path(scratch, "speed"), count)
                speed(name, file, folder, count, arguments.rounds)
            if arguments.only != "speed":
                memory(file, source, Path(scratch), count)
