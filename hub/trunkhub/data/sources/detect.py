"""Telling what kind of source a local path is."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trunkhub.console import log
from trunkhub.data.images import IMAGE_SUFFIXES
from trunkhub.data.listing import Listing, split_name, split_within, texts
from trunkhub.data.sources.folders import list_by_folders
from trunkhub.data.sources.imagenet import label_validation
from trunkhub.data.sources.layouts import list_published
from trunkhub.data.sources.manifests import list_manifests
from trunkhub.data.sources.naming import check_one_set
from trunkhub.data.sources.packed import INDEX_FILE, list_packed
from trunkhub.data.sources.parquet import holds_images, list_parquet
from trunkhub.data.sources.readers import FileReader
from trunkhub.data.sources.tars import list_tars
from trunkhub.data.sources.tree import TABLE_SUFFIXES, Tree, scan
from trunkhub.errors import InputError

_ILLUSTRATIONS = 20  # so few loose images in one folder beside shards are not the data
_REMEDIES = {
    (".xlsx", ".xls", ".ods", ".numbers"): "save the sheet as CSV",
    (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"): "unpack it first",
    (".arrow",): "name the folder that `trunkhub data pack` wrote",
}


def expand(pattern: Path) -> list[Path]:
    """Return the files that `train-*.tar` or `train-{000..127}.tar` stands for."""
    if found := re.search(r"\{([0-9]{1,6})\.\.([0-9]{1,6})\}", text := str(pattern)):
        numbers = range(int(found[1]), int(found[2]) + 1)
        files = [Path(text.replace(found[0], f"{n:0{len(found[1])}d}", 1)) for n in numbers]
        if missing := next((file for file in files if not file.is_file()), None):
            raise InputError(f"no such data: the shard {missing} does not exist")
        return files
    matches = map(Path, sorted(glob.glob(text)))  # noqa: PTH207
    return [file for file in matches if file.is_file()]


def list_files(files: Sequence[Path], label: str | None, folders: str | None) -> Listing:
    """List files that were named one by one, all of one kind."""
    root = Path(os.path.commonpath([file.parent for file in files]))
    suffixes = {file.suffix.lower() for file in files}
    if suffixes in ({".tar"}, {".parquet"}):
        return _list_shards(root, files, label, folders)
    _refuse("folders", folders, files[0])
    if suffixes <= {*TABLE_SUFFIXES, ".txt", ".json", ".tab"}:
        return list_manifests(root, files, label)
    if suffixes <= set(IMAGE_SUFFIXES):
        _refuse("label", label, files[0])
        paths = texts(file.relative_to(root).as_posix() for file in files)
        return list_by_folders(FileReader(str(root), paths), paths)
    remedies = (remedy for kinds, remedy in _REMEDIES.items() if suffixes <= set(kinds))
    remedy = next(remedies, "name a folder, a manifest, or Parquet or tar files")
    raise InputError(f"cannot read {files[0]} as a data set; {remedy}")


def list_folder(root: Path, label: str | None, folders: str | None) -> Listing:
    if (root / INDEX_FILE).is_file():
        _refuse("label", label, root)
        _refuse("folders", folders, root)
        return list_packed(root)
    if not label and not folders and (published := list_published(root)):
        return published
    if (root / "ILSVRC/Data/CLS-LOC").is_dir():  # Kaggle's ImageNet, whose annotations are many
        root = root / "ILSVRC/Data/CLS-LOC"
    tree = scan(root)
    if _are_illustrations(tree.images):
        shards = list(filter(holds_images, tree.ending(".parquet"))) or tree.ending(".tar")
        if shards:
            check_one_set([file.relative_to(root).as_posix() for file in shards], root)
            return _list_shards(root, shards, label, folders)
    if not folders and (listing := _list_beside_manifests(root, tree, label)):
        return listing
    if not len(tree.images):
        raise InputError(f"{root} holds no images, manifests, Parquet files or tar shards")
    _refuse("label", label, root)
    reader = FileReader(str(root), tree.images)
    return label_validation(list_by_folders(reader, tree.images, folders), root)


def _list_shards(
    root: Path, files: Sequence[Path], label: str | None, folders: str | None
) -> Listing:
    if files[0].suffix.lower() == ".tar":
        return label_validation(list_tars(root, files, label, folders), root)
    _refuse("folders", folders, root)
    return list_parquet(root, files, label)


def _are_illustrations(images: pa.Array) -> bool:
    if len(images) > _ILLUSTRATIONS:
        return False
    return len({path.rpartition("/")[0] for path in images.to_pylist()}) < 2


def _list_beside_manifests(root: Path, tree: Tree, label: str | None) -> Listing | None:
    """Use a folder's manifests where its own layout gives no classes."""
    files = [
        file
        for file in tree.ending(*TABLE_SUFFIXES)
        if (file.parent == root or (file.parent.parent == root and split_name(file.parent.name)))
        and not re.search("submission|^LOC_", file.name)
    ]
    if not files:
        return None
    if label is None and _has_class_folders(tree.images):
        log.warning("taking the labels from the folders; to use %s, give it as the data", files[0])
        return None
    files = [file for file in files if split_within(file.relative_to(root).as_posix())] or files
    if len(files) > 1 and not split_within(files[0].relative_to(root).as_posix()):
        names = ", ".join(file.name for file in files)
        log.warning("%s holds several tables (%s); name one to use its labels", root, names)
        return None
    try:
        return list_manifests(root, files, label, also=tree.images.to_pylist())
    except InputError as error:
        if label is not None or not len(tree.images):
            raise
        log.warning("reading the images without labels, because %s", error)
        return None


def _has_class_folders(images: pa.Array) -> bool:
    parents = pc.unique(pc.replace_substring_regex(images, "/?[^/]*$", "")).to_pylist()
    names = {parent.rpartition("/")[2] for parent in parents if parent}
    return sum(not split_within(name) for name in names) > 1


def _refuse(option: str, value: str | None, source: Path) -> None:
    if value is not None:
        lacks = "columns" if option == "label" else "class folders"
        raise InputError(f"::{option}={value} does not apply to {source}, which has no {lacks}")
