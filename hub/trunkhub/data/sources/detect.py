"""Detecting the format of a local source."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trunkhub.console import log, muted
from trunkhub.data.images import IMAGE_SUFFIXES
from trunkhub.data.listing import NO_SPLIT, Listing, check_one_set, split_name, split_within, texts
from trunkhub.data.sources.folders import list_by_folders
from trunkhub.data.sources.imagenet import label_validation, without_other_downloads
from trunkhub.data.sources.layouts import list_published
from trunkhub.data.sources.manifests import list_manifests
from trunkhub.data.sources.options import SourceOptions
from trunkhub.data.sources.packed import INDEX_FILE, list_packed
from trunkhub.data.sources.parquet import holds_images, list_parquet
from trunkhub.data.sources.readers import FileReader, folded
from trunkhub.data.sources.tars import list_tars
from trunkhub.data.sources.tree import TABLE_SUFFIXES, Tree, scan, subfolders
from trunkhub.errors import InputError

_ILLUSTRATIONS = 20  # so few loose images in one folder beside shards are not the data
_NO_LABELS = re.compile("submission|^LOC_", re.IGNORECASE)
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


def list_files(files: Sequence[Path], options: SourceOptions) -> Listing:
    """List files that were named one by one, all of one kind."""
    root = Path(os.path.commonpath([file.parent for file in files]))
    suffixes = {file.suffix.lower() for file in files}
    if suffixes in ({".tar"}, {".parquet"}):
        return _list_shards(root, _wanted(root, files), options)
    options.refuse_folders(files[0])
    if suffixes <= {*TABLE_SUFFIXES, ".txt", ".json", ".tab"}:
        return list_manifests(root, files, options)
    if suffixes <= set(IMAGE_SUFFIXES):
        options.refuse_columns(files[0])
        paths = texts(file.relative_to(root).as_posix() for file in files)
        return list_by_folders(FileReader(str(root), paths), paths)
    remedies = (remedy for kinds, remedy in _REMEDIES.items() if suffixes <= set(kinds))
    remedy = next(remedies, "name a folder, a manifest, or Parquet or tar files")
    raise InputError(f"cannot read {files[0]} as a data set; {remedy}")


def list_folder(root: Path, options: SourceOptions) -> Listing:
    if (root / INDEX_FILE).is_file():
        options.refuse_columns(root)
        options.refuse_folders(root)
        return list_packed(root)
    if not options.label and not options.folders and (published := list_published(root)):
        options.refuse_columns(root)
        return published
    if (root / "ILSVRC/Data/CLS-LOC").is_dir():  # Kaggle's ImageNet, whose annotations are many
        root = root / "ILSVRC/Data/CLS-LOC"
    tree = scan(root)
    tree = replace(tree, images=without_other_downloads(tree.images))
    if _are_illustrations(tree.images):
        shards = list(filter(holds_images, tree.ending(".parquet"))) or tree.ending(".tar")
        if shards:
            shards = _wanted(root, shards)
            check_one_set([file.relative_to(root).as_posix() for file in shards], root)
            return _list_shards(root, shards, options)
    tables = [file for file in tree.ending(*TABLE_SUFFIXES, ".txt") if _is_table(file.name)]
    has_classes = (
        bool(tables) and not (options.label or options.group) and _has_class_folders(tree.images)
    )
    files = [] if options.folders else _choose_manifests(root, tables, has_classes)
    listing = None
    if files and has_classes:
        if not (listing := _split_by_lists(root, tree, files, options)):
            files = []
    elif files:
        listing = _list_beside(root, tree, files, options)
    if unused := [str(file.relative_to(root)) for file in tables if file not in files]:
        names = ", ".join(unused[:3]) + ", ..." * (len(unused) > 3)
        log.warning("%s: not using %s; to use a table, give it as the data", root.name, names)
    if listing:
        return listing
    if not len(tree.images):
        raise InputError(f"{root} holds no images, manifests, Parquet files or tar shards")
    options.refuse_columns(root)
    reader = FileReader(str(root), tree.images)
    return label_validation(list_by_folders(reader, tree.images, options.folders), root)


def _wanted(root: Path, shards: Sequence[Path]) -> list[Path]:
    names = without_other_downloads(texts(file.relative_to(root).as_posix() for file in shards))
    return [root / name for name in names.to_pylist()]


def _list_shards(root: Path, files: Sequence[Path], options: SourceOptions) -> Listing:
    if files[0].suffix.lower() == ".tar":
        return label_validation(list_tars(root, files, options), root)
    options.refuse_folders(root)
    return list_parquet(root, files, options)


def _are_illustrations(images: pa.Array) -> bool:
    if len(images) > _ILLUSTRATIONS:
        return False
    return len({path.rpartition("/")[0] for path in images.to_pylist()}) < 2


def _is_table(name: str) -> bool:
    """A text file may be a licence or a caption, so its name must say that it lists images."""
    is_list = split_within(name) or re.search("label|list|annot", name, re.IGNORECASE)
    return not _NO_LABELS.search(name) and bool(is_list or not name.lower().endswith(".txt"))


def _choose_manifests(root: Path, tables: list[Path], has_classes: bool) -> list[Path]:
    """Use a folder's manifests where its own layout gives no classes, or lacks their splits."""

    def split_of(path: Path) -> str | None:
        return split_within(path.relative_to(root).as_posix())

    files = [
        file
        for file in tables
        if file.parent == root or (file.parent.parent == root and split_name(file.parent.name))
    ]
    files = [file for file in files if file.suffix.lower() != ".txt"] or files
    named = [file for file in files if split_of(file)]
    if has_classes:
        splits = set(map(split_of, named))
        has_own = any(split_name(folder.name) for folder in subfolders(root))
        return named if "train" in splits and len(splits) == len(named) > 1 and not has_own else []
    return named or (files if len(files) == 1 else [])


def _split_by_lists(
    root: Path, tree: Tree, files: list[Path], options: SourceOptions
) -> Listing | None:
    """The folders give the classes, and lists such as `train.txt` the splits."""
    try:
        with muted():  # what it says of labels does not hold here
            lists = list_manifests(root, files, options)
    except InputError:
        return None
    assert lists.splits is not None
    splits = dict(zip(map(folded, lists.paths.to_pylist()), lists.splits.to_pylist(), strict=True))
    log.info(
        "taking the classes from the folders, and the splits from %s and the like", files[0].name
    )
    listing = list_by_folders(FileReader(str(root), tree.images), tree.images)
    found = (splits.get(folded(path), NO_SPLIT) for path in listing.paths.to_pylist())
    return replace(listing, splits=texts(found))


def _list_beside(
    root: Path, tree: Tree, files: list[Path], options: SourceOptions
) -> Listing | None:
    try:
        return list_manifests(root, files, options, also=tree.images.to_pylist())
    except InputError as error:
        if options.label or options.group or not len(tree.images):
            raise
        log.warning("reading the images without their table, because %s", error)
        return None


def _has_class_folders(images: pa.Array) -> bool:
    parents = pc.unique(pc.replace_substring_regex(images, "/?[^/]*$", "")).to_pylist()
    names = {parent.rpartition("/")[2] for parent in parents if parent}
    return sum(not split_within(name) for name in names) > 1
