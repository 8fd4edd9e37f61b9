"""ImageNet as downloaded, whose validation images lie in one folder and their labels elsewhere."""

import io
import re
import tarfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trunkhub.console import log
from trunkhub.data.listing import Listing, texts
from trunkhub.data.sources.matlab import read_mat
from trunkhub.data.sources.tables import read_text
from trunkhub.errors import InputError, first_line

_VALIDATION_IMAGE = r"(?:^|/)ILSVRC2012_val_(?P<number>[0-9]{8})\.JPEG$"
_OTHER_DOWNLOAD = r"(?:^|/)(?P<name>ILSVRC2012_img_(?:train_t3|test)[^/]*)"
_SOLUTION = "LOC_val_solution.csv"
_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")


def without_other_downloads(paths: pa.Array) -> pa.Array:
    """Leave out task 3's dogs and the unlabelled test images, unless they are all that there is.

    Both are offered beside the training and validation images, as archives of like names.
    """
    if not pc.any(pc.match_substring(paths, "ILSVRC2012_img_t")).as_py():
        return paths
    names = pc.struct_field(pc.extract_regex(paths, _OTHER_DOWNLOAD), 0)
    if names.null_count in (0, len(names)):
        return paths
    found = " and ".join(pc.unique(names.drop_null()).to_pylist())
    log.warning("leaving out %s: ImageNet-1K is its training and validation images alone", found)
    return paths.filter(pc.is_null(names))


def label_validation(listing: Listing, root: Path) -> Listing:
    """Label ImageNet's validation images, if there are any, from files in or above `root`."""
    if not pc.any(pc.match_substring(listing.paths, "ILSVRC2012_val_")).as_py():
        return listing
    numbers = pc.struct_field(pc.extract_regex(listing.paths, _VALIDATION_IMAGE), 0)
    labels, splits = (
        pa.nulls(len(numbers), pa.large_string()) if column is None else column.cast("large_string")
        for column in (listing.labels, listing.splits)
    )
    sorted_already = pc.match_substring_regex(labels, "^n[0-9]{8}$").fill_null(False)
    flat = pc.and_not(pc.is_valid(numbers), sorted_already)
    in_folders = listing.labels is not None and len(pc.unique(labels.filter(flat))) > 1
    if not pc.any(flat).as_py() or in_folders:
        return listing
    truth = next(filter(None, map(_read_truth, [root, *root.parents[:4]])), {})
    if not truth:
        message = "ImageNet's validation images have no labels; put %s.tar.gz or %s in %s"
        log.warning(message, _DEVKIT, _SOLUTION, root)
    found = texts(truth.get(int(number)) for number in numbers.filter(flat).to_pylist())
    return replace(
        listing,
        labels=pc.replace_with_mask(labels, flat, found),
        splits=pc.if_else(flat, pa.scalar("val", pa.large_string()), splits),
    )


def _read_truth(folder: Path) -> dict[int, str]:
    """Return each validation image's WordNet id by its number, from Kaggle's file or the devkit."""
    if (solution := folder / _SOLUTION).is_file():
        rows = re.findall(r'_val_([0-9]+)"?,"?(n[0-9]{8})', read_text(solution))
        return {int(number): wnid for number, wnid in rows}
    try:
        if (devkit := folder / _DEVKIT).is_dir():
            meta, truth = ((devkit / name).read_bytes() for name in _DEVKIT_FILES)
        elif (devkit := folder / f"{_DEVKIT}.tar.gz").is_file():
            with tarfile.open(devkit) as archive:
                files = (archive.extractfile(f"{_DEVKIT}/{name}") for name in _DEVKIT_FILES)
                meta, truth = (file.read() if file else b"" for file in files)
        else:
            return {}
        synsets = read_mat(io.BytesIO(meta))["synsets"]
        wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return {number: wnids[int(label)] for number, label in enumerate(truth.split(), 1)}
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError) as error:
        raise InputError(f"cannot read {devkit}: {first_line(error)}; download it again") from error
