"""Measure the peak memory of `embed`, on Linux.

    python benchmarks/export_embed.py FOLDER_OF_JPEGS

Target: at ten times the images, memory within 10%.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from export_common import exported, parser, verdict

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
    arguments = options.parse_args()
    source, count = Path(arguments.data), arguments.images
    for name in arguments.models:
        file = exported(name, arguments.work, "float32", "sample")
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            memory(file, source, Path(scratch), count)
