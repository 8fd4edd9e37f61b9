"""The peak memory of `embed`, on Linux. PHOTOS is a folder of image files."""

from pathlib import Path

from benchmarks.common.inputs import exported
from benchmarks.common.report import Report
from benchmarks.common.timer import run_trunkhub

PEER = "A tenth of the images."
TARGET = "At most 10% more memory."


def link_images(source: Path, folder: Path, count: int) -> Path:
    """Fill a class folder with `count` links to the images in `source`, repeating them."""
    suffixes = (".jpg", ".jpeg", ".png")
    files = sorted(path for path in source.rglob("*") if path.suffix.lower() in suffixes)
    (folder / "all").mkdir(parents=True)
    for number in range(count):
        file = files[number % len(files)]
        (folder / "all" / f"{number:07}{file.suffix}").symlink_to(file.resolve())
    return folder


def measure(
    report: Report, photos: Path, model: str = "resnet18.a1_in1k", images: int = 1000
) -> None:
    file = exported(model, "float32", "sample", report.scratch)
    peaks = []
    for count in (images // 10, images):
        folder = link_images(photos, report.scratch / str(count), count)
        out = folder.with_suffix(".parquet")
        peaks.append(run_trunkhub("embed", file, folder, "--out", out, "--device", "cpu").megabytes)
        report.add({"Images": count, "Peak MB": peaks[-1]})
    report.check("memory", peaks[1] <= 1.1 * peaks[0])
