"""Detecting the format of a local source."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trunkhub.core.errors import InputError
from trunkhub.core.text import check_utf8
from trunkhub.data.images import has_image_suffix
from trunkhub.data.listing import Listing, as_paths, check_one_set
from trunkhub.data.sources.folders import list_by_folders
from trunkhub.data.sources.imagenet import label_validation, without_other_downloads
from trunkhub.data.sources.layouts import list_published
from trunkhub.data.sources.manifests import list_manifests
from trunkhub.data.sources.options import NONE, SourceOptions
from trunkhub.data.sources.readers import FileReader
from trunkhub.data.sources.reconciling import list_tree
from trunkhub.data.sources.tree import (
    INDEX_FILE,
    MAYBE_TABLE_SUFFIXES,
    TABLE_SUFFIXES,
    Tree,
    scan,
)

# Packs and shards are imported where they are met, so that folders and tables need no Arrow.

_ILLUSTRATIONS = 20  # so few loose images in one folder beside shards are not the data
_REMEDIES = {
    (".numbers",): "save the sheet as CSV",
    (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"): "unpack it first",
    (".arrow",): "name the folder that `trunkhub data pack` wrote",
}


def expand(pattern: Path) -> list[Path]:
    """Return the files that `train-*.tar` or `train-{000..127}.tar` stands for."""
    text = str(pattern)
    braces = re.search(r"\{([0-9]{1,6})\.\.([0-9]{1,6})\}", text)
    if braces:
        numbers = range(int(braces[1]), int(braces[2]) + 1)
        files = [Path(text.replace(braces[0], f"{n:0{len(braces[1])}d}", 1)) for n in numbers]
        missing = next((file for file in files if not file.is_file()), None)
        if missing:
            raise InputError(f"no such data: the shard {missing} does not exist")
        return files
    matches = map(Path, sorted(glob.glob(text)))  # noqa: PTH207
    return [file for file in matches if file.is_file()]


def list_files(files: Sequence[Path], options: SourceOptions) -> Listing:
    """List files that were named one by one, all of one kind."""
    root = Path(os.path.commonpath([file.parent for file in files]))
    names = [file.relative_to(root).as_posix() for file in files]
    suffixes = {file.suffix.lower() for file in files}
    if suffixes == {".tar"} or (suffixes == {".parquet"} and _holds_images(files[0])):
        return _list_shards(root, without_other_downloads(names), options)
    if suffixes <= {*TABLE_SUFFIXES, *MAYBE_TABLE_SUFFIXES}:
        return list_manifests(root, files, options)
    if all(map(has_image_suffix, names)):
        options.refuse_columns(files[0])
        for name in names:
            check_utf8(name)
        names = [name for name in names if not options.exclusions.matches(name)]
        return list_by_folders(FileReader(str(root), as_paths(names)), names, options)

    remedies = (remedy for kinds, remedy in _REMEDIES.items() if suffixes <= set(kinds))
    remedy = next(remedies, "name a folder, a manifest, or Parquet or tar files")
    raise InputError(f"cannot read {files[0]} as a data set; {remedy}")


def list_folder(root: Path, options: SourceOptions) -> Listing:
    """List a folder as the first that fits: a pack, a published layout, shards, loose images."""
    if (root / INDEX_FILE).is_file():
        from trunkhub.data.sources.packed import list_packed

        options.refuse_columns(root)
        options.refuse_folders(root)
        return list_packed(root)

    if options.label in (None, NONE) and options.folders is None:
        published = list_published(root)
        if published:
            options.refuse_columns(root)
            return published

    if (root / "ILSVRC/Data/CLS-LOC").is_dir():  # Kaggle's ImageNet, whose annotations are many
        root = root / "ILSVRC/Data/CLS-LOC"
    tree = scan(root, options.exclusions)
    tree = replace(tree, images=without_other_downloads(tree.images))
    shards = without_other_downloads(_shards_of(tree))
    if shards:
        check_one_set(shards, root)
        return _list_shards(root, shards, options)
    listing = list_tree(tree, options)
    if "ILSVRC2012_val_" in "".join(tree.images):
        return label_validation(listing, root)
    return listing


def _shards_of(tree: Tree) -> list[str]:
    """Return the Parquet or tar files that hold the data, if its images are not loose files."""
    if len(tree.images) > _ILLUSTRATIONS:
        return []
    if len({path.rpartition("/")[0] for path in tree.images}) > 1:
        return []
    parquet = [name for name in tree.ending(".parquet") if _holds_images(tree.root / name)]
    return parquet or tree.ending(".tar")


def _holds_images(file: Path) -> bool:
    from trunkhub.data.sources.parquet import holds_images

    return holds_images(file)


def _list_shards(root: Path, names: Sequence[str], options: SourceOptions) -> Listing:
    from trunkhub.data.sources.parquet import list_parquet
    from trunkhub.data.sources.tars import list_tars

    files = [root / name for name in names]
    if files[0].suffix.lower() == ".tar":
        return label_validation(list_tars(root, files, options), root)
    options.refuse_folders(root)
    return list_parquet(root, files, options)
