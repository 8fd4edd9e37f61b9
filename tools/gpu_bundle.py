"""Write a folder that runs the GPU tests and benchmarks on a machine without a network.

    python tools/gpu_bundle.py DATA OUT [--add REQUIREMENT ...]

That machine needs Linux on x86-64, Python 3.12 and what `CONTRIBUTING.md` lists.
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import trunkhub

ROOT = Path(__file__).resolve().parents[1]
LIMIT = 55_000_000  # bytes on disk
BLOCK = 4096
MARK = "run.py"
WITH_THEIR_NEEDS = ("pydantic",)
ALONE = ("timm",)  # an image may have an older one
TARGET = [
    *("--only-binary=:all:", "--python-version=3.12", "--implementation=cp"),
    *(f"--platform=manylinux{name}_x86_64" for name in ("2014", "_2_17", "_2_27", "_2_28")),
]


def add_wheels(folder: Path, more: list[str]) -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    for names, others in ((WITH_THEIR_NEEDS, []), (ALONE, ["--no-deps", *more])):
        wanted = [line for line in declared if line.partition(">")[0] in names]
        subprocess.run([*pip, "download", *TARGET, "--dest", folder, *wanted, *others], check=True)


def add_code(folder: Path) -> None:
    for name in ("tests", "benchmarks", "tools"):
        left_out = shutil.ignore_patterns("__pycache__", "stored")
        shutil.copytree(ROOT / name, folder / name, ignore=left_out)
    (folder / "tools" / "gpu_stages.py").rename(folder / MARK)
    shutil.copy(ROOT / "pyproject.toml", folder)  # for pytest's settings


def add_images(folder: Path, images: trunkhub.ImageSet, room: int) -> int:
    """Copy files, in a random order, until the room is full. Return their number."""
    folder.mkdir()
    for count, index in enumerate(np.random.default_rng(0).permutation(len(images)).tolist()):
        content = images.read(index)
        room -= on_disk(len(content)) + 64  # 64 for the folder's entry
        if room < BLOCK:
            return count
        (folder / f"{count}{Path(images.path(index)).suffix or '.jpg'}").write_bytes(content)
    return len(images)


def on_disk(size: int) -> int:
    return math.ceil(size / BLOCK) * BLOCK


def size_of(folder: Path) -> int:
    return sum(on_disk(path.stat().st_size) for path in [folder, *folder.rglob("*")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--add", nargs="*", default=[], help="more wheels, without their needs")
    arguments = parser.parse_args()
    out = arguments.out
    if out.exists() and not all((out / name).exists() for name in (MARK, "wheels")):
        parser.error(f"{out} exists and is no bundle; name another folder")
    try:
        images = trunkhub.open_data(arguments.data).images
    except trunkhub.InputError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "bundle")
        add_code(draft)
        add_wheels(draft / "wheels", arguments.add)
        for results in out.glob("*.json"):
            shutil.copy(results, draft)
        count = add_images(draft / "data", images, LIMIT - size_of(draft))
        if not count:
            parser.error(f"the wheels leave no room for an image in {LIMIT / 1e6:.0f} MB")
        shutil.rmtree(out, ignore_errors=True)
        shutil.move(draft, out)
    print(f"{out}: {size_of(out) / 1e6:.1f} MB, with {count} of {len(images)} images")
    print(f"Copy it to the machine, and there run: python {out.name}/{MARK}")


if __name__ == "__main__":
    main()
