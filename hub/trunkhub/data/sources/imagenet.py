"""ImageNet as downloaded, whose validation images lie in one folder and their labels elsewhere."""

import io
import re
import tarfile
from pathlib import Path

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.data.listing import Listing
from trunkhub.data.names import Names
from trunkhub.data.sources.matlab import read_mat
from trunkhub.data.sources.text import read_text

_VALIDATION_IMAGE = re.compile(r"(?:^|/)ILSVRC2012_val_([0-9]{8})\.JPEG$")
_OTHER_DOWNLOAD = re.compile(r"(?:^|/)(ILSVRC2012_img_(?:train_t3|test)[^/]*)")
_SOLUTION = "LOC_val_solution.csv"
_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")


def without_other_downloads(paths: list[str]) -> list[str]:
    """Leave out task 3's dogs and the unlabelled test images, unless they are all that there is.

    Both are offered beside the training and validation images, as archives of like names.
    """
    matches = (_OTHER_DOWNLOAD.search(path) for path in paths if "ILSVRC2012_img_t" in path)
    downloads = {match.string: match[1] for match in matches if match}
    if len(downloads) in (0, len(paths)):
        return paths
    names = " and ".join(dict.fromkeys(downloads.values()))
    log.warning("leaving out %s: ImageNet-1K is its training and validation images alone", names)
    return [path for path in paths if path not in downloads]


def label_validation(listing: Listing, root: Path) -> Listing:
    """Label ImageNet's validation images, if there are any, from files in or above `root`."""
    is_sorted = listing.labels.matching(re.compile("n[0-9]{8}").fullmatch)
    numbers = {}
    is_validation = np.strings.find(listing.paths, "ILSVRC2012_val_") >= 0
    for row in np.flatnonzero(is_validation & ~is_sorted):
        match = _VALIDATION_IMAGE.search(listing.paths[row])
        if match:
            numbers[int(row)] = int(match[1])
    rows = np.array(list(numbers), np.int64)
    if not numbers or len(listing.labels.take(rows).distinct) > 1:  # they are in class folders
        return listing

    truth = next(filter(None, map(_read_truth, [root, *root.parents[:4]])), {})
    if not truth:
        message = "ImageNet's validation images have no labels; put %s.tar.gz or %s in %s"
        log.warning(message, _DEVKIT, _SOLUTION, root)
    every_row = range(len(listing.paths))
    labels = Names.of(truth.get(numbers.get(row, 0)) for row in every_row)
    is_flat = np.isin(every_row, rows)
    return listing.with_columns(
        label=listing.labels.replaced(is_flat, labels),
        split=listing.splits.replaced(is_flat, "val"),
    )


def _read_truth(folder: Path) -> dict[int, str]:
    """Return each validation image's WordNet id by its number, from Kaggle's file or the devkit."""
    solution = folder / _SOLUTION
    if solution.is_file():
        rows = re.findall(r'_val_([0-9]+)"?,"?(n[0-9]{8})', read_text(solution))
        return {int(number): wnid for number, wnid in rows}
    try:
        devkit = folder / _DEVKIT
        if devkit.is_dir():
            meta, truth = ((devkit / name).read_bytes() for name in _DEVKIT_FILES)
        else:
            devkit = folder / f"{_DEVKIT}.tar.gz"
            if not devkit.is_file():
                return {}
            with tarfile.open(devkit) as archive:
                files = (archive.extractfile(f"{_DEVKIT}/{name}") for name in _DEVKIT_FILES)
                meta, truth = (file.read() if file else b"" for file in files)

        synsets = read_mat(io.BytesIO(meta))["synsets"]
        wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return {number: wnids[int(label)] for number, label in enumerate(truth.split(), 1)}
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError) as error:
        raise InputError(f"cannot read {devkit}: {first_line(error)}; download it again") from error
