"""The one reading of a DATA argument."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trunkhub.console import log
from trunkhub.data.dataset import UNLABELLED, Dataset, ImageSet
from trunkhub.data.listing import Listing, natural_key
from trunkhub.data.sources.folders import list_folder
from trunkhub.data.sources.parquet import find_parquet_files, list_parquet
from trunkhub.data.splits import complete_splits
from trunkhub.errors import InputError
from trunkhub.files import PathLike

SAMPLE = "sample"
_FORMS = f"DATA is an image folder, a Parquet file or folder, or {SAMPLE!r}"


def open_data(data: PathLike | Dataset) -> Dataset:
    """Open labelled images: a folder, a Parquet set, or `sample`, the bundled Fashion-MNIST subset.

    Write `./sample` for a folder of that name. No image is decoded here.
    """
    if isinstance(data, Dataset):
        return data
    if data == SAMPLE:
        return _assemble(SAMPLE, _list(Path(__file__).parent / "sample"))
    if not os.fspath(data).strip():
        raise InputError(f"the data path is empty; {_FORMS}")
    path = Path(data).expanduser()
    name = path.stem if path.is_file() else Path(os.path.abspath(path)).name  # noqa: PTH100
    dataset = _assemble(name, _list(path))
    for note in dataset.notes:
        log.info("%s: %s", name, note)
    return dataset


def _list(path: Path) -> Listing:
    if not path.exists():
        raise InputError(f"no such data: {path} does not exist; {_FORMS}")
    if files := find_parquet_files(path):
        return list_parquet(path, files)
    if path.is_file():
        raise InputError(f"cannot read {path} as a data set; {_FORMS}")
    return list_folder(path)


def _assemble(name: str, listing: Listing) -> Dataset:
    """Number the classes by name, once for all splits, and divide the rows."""
    present = set(listing.labels.unique().drop_null().to_pylist())
    order = listing.class_order or sorted(present, key=natural_key)
    classes = tuple(label for label in order if label in present)
    labels = pc.index_in(listing.labels, pa.array(classes, pa.string())).fill_null(UNLABELLED)
    images = ImageSet(listing, np.arange(len(labels)), labels.to_numpy().astype(np.int64), classes)
    stated = listing.splits.fill_null("train")
    masks = {
        split: pc.equal(stated, split).to_numpy(zero_copy_only=False)
        for split in ("train", "val", "test")
    }
    given = {split: images.subset(mask) for split, mask in masks.items() if mask.any()}
    return Dataset(name, images, *complete_splits(given))
