"""Finding the image files that the cells of a table stand for."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from glob import escape
from pathlib import Path

from trunkhub.data.images import has_image_suffix
from trunkhub.data.listing import split_within
from trunkhub.data.sources.options import Exclusions, UnclearDataError
from trunkhub.data.sources.readers import find_file, folded
from trunkhub.data.sources.tree import Tree, folders_of, scan, stem_of

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_FOLDER_OF_TABLES = re.compile("label|annot|meta|split|list|table|csv", re.IGNORECASE)
_PROBES = 64


def clean_path(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


class ImageFinder:
    """Finds the images for the tables within `root`, and gives their paths from it.

    A cell is a path from its table's folder or from one above, or else the end of an image's path,
    with or without the extension. `root` is walked only if the second is needed.
    """

    def __init__(self, root: Path, exclusions: Exclusions, tree: Tree | None = None) -> None:
        self.root = root
        self._exclusions = exclusions
        self._given_tree = tree

    @cached_property
    def _tree(self) -> Tree:
        if self._given_tree is not None:
            return self._given_tree
        tree = scan(self.root, self._exclusions)
        if tree.images or not _FOLDER_OF_TABLES.search(self.root.name):
            return tree
        beside = scan(self.root.parent, self._exclusions)  # as for labels/ beside images/
        images = [f"../{path}" for path in beside.images]
        return Tree(self.root, images, [], [f"../{path}" for path in beside.excluded])

    @cached_property
    def _names(self) -> set[str]:
        paths = [*self._tree.images, *filter(has_image_suffix, self._tree.excluded)]
        names = {folded(path.rpartition("/")[2]) for path in paths}
        return names | set(map(stem_of, names))

    def is_path(self, cell: str, table: Path) -> bool:
        """Tell whether a cell is the path of an image, from the table's folder or the one above."""
        if not has_image_suffix(cell):
            return False
        folders = (table.parent, table.parent.parent)
        return any(os.path.isfile(folder / clean_path(cell)) for folder in folders)  # noqa: PTH113

    def is_name(self, cell: str) -> bool:
        """Tell whether a cell ends in the name of one of the images."""
        return "://" not in cell and folded(clean_path(cell).rpartition("/")[2]) in self._names

    def locate(self, paths: list[str], table: Path, split: str | None) -> list[str] | None:
        """Rewrite the clean paths of one split to start at `root`. Return None if none is there.

        One rule serves them all: fixing each alone could swap a missing file for a namesake.
        """
        table_folder = _as_prefix(os.path.relpath(table.parent, self.root))
        inside = self.root.as_posix() + "/"
        if all(path.startswith(inside) for path in paths):
            paths = [path.removeprefix(inside) for path in paths]
            table_folder = ""
        elif _ABSOLUTE.match(paths[0]) and self._count_files(paths, ""):
            return paths
        for shortened in _without_shared_folders(paths):
            for base in _bases(table_folder):
                located = self._locate_from(base, shortened, table, split)
                if located:
                    return located
        return None

    def _locate_from(
        self, base: str, paths: list[str], table: Path, split: str | None
    ) -> list[str] | None:
        if _ABSOLUTE.match(paths[0]):
            return None
        existing_count = self._count_files(paths, base)
        as_written = paths
        if base:
            as_written = [posixpath.normpath(base + path) for path in paths]
        names_folders = any("/" in path for path in _sample(paths))
        if existing_count == len(_sample(paths)) or (existing_count and names_folders):
            return as_written

        # Otherwise the cells may be the ends of longer paths, such as bare file names.
        below = [path for path in self._tree.images if path.startswith(base)]
        namesakes = None
        for images in _narrower_sets(below, split):
            matches, namesakes = self._match(paths, images)
            if (
                not namesakes
                and sum(map(bool, _sample(matches))) >= existing_count
                and any(matches)
            ):
                return [match or path for match, path in zip(matches, as_written, strict=True)]
            if existing_count:
                return as_written
        if namesakes:
            raise _ambiguous_name_error(table, *namesakes)
        return None

    def _count_files(self, paths: list[str], base: str) -> int:
        files = (find_file(self.root, base + path) for path in _sample(paths))
        return sum(map(os.path.isfile, files))

    def _match(
        self, paths: list[str], images: list[str]
    ) -> tuple[list[str | None], tuple[str, str] | None]:
        """Return the image whose path ends in each of `paths`, and two that one may stand for."""
        depths = {path.count("/") + 1 for path in paths}
        index, repeated = _by_ending(images, depths)
        excluded, _ = _by_ending([*filter(has_image_suffix, self._tree.excluded)], depths)
        keys = list(map(folded, paths))
        matches = [index.get(key) or excluded.get(key) for key in keys]
        for key in keys:
            if key in repeated:
                return matches, (index[key], repeated[key])
        return matches, None


def _sample(values: Sequence[str | None]) -> list[str]:
    return [value or "" for value in values[:: max(1, len(values) // _PROBES)]]


def _as_prefix(folder: str) -> str:
    return "" if folder in ("", ".") else Path(folder).as_posix() + "/"


def _bases(home: str) -> Iterator[str]:
    """Yield a table's folder and those above it, up to the root or else one past it."""
    yield home
    if not home:
        yield "../"
    while home:
        home = _as_prefix(posixpath.dirname(home[:-1]))
        yield home


def _without_shared_folders(paths: list[str]) -> Iterator[list[str]]:
    """Yield the paths, and then with ever more of their shared folders cut, as another machine's.

    The folder of a split stays, because another split's images may have the same names.
    """
    yield paths
    start = 0
    for folder in posixpath.commonprefix(paths).split("/")[:-1]:
        if split_within(folder) and not _ABSOLUTE.match(paths[0]):
            return
        start += len(folder) + 1
        yield [path[start:] for path in paths]


def _narrower_sets(images: list[str], split: str | None) -> Iterator[list[str]]:
    """Yield the images among which to look for a split's, in the order of likelihood."""
    folders = folders_of(images)
    splits = {folder: split_within(folder) for folder in folders.distinct}

    def within(chosen: set[str]) -> list[str]:
        return [path for path, folder in zip(images, folders, strict=True) if folder in chosen]

    split_folders = {folder for folder in splits if splits[folder] == (split or "train")}
    if split and split_folders:
        yield within(split_folders)
    yield images
    for chosen in (split_folders, {folder for folder in splits if "image" in folder.lower()}):
        if chosen:
            yield within(chosen)


def _by_ending(images: list[str], depths: set[int]) -> tuple[dict[str, str], dict[str, str]]:
    """Index images by the last parts of their paths. Return the first and a second of each."""
    index: dict[str, str] = {}
    repeated: dict[str, str] = {}
    for depth in depths:
        for path in images:
            ending = folded("/".join(path.split("/")[-depth:]))
            for key in (ending, ending.rpartition(".")[0]):
                if index.setdefault(key, path) != path:
                    repeated[key] = path
    return index, repeated


def _ambiguous_name_error(table: Path, one: str, other: str) -> UnclearDataError:
    choices = {}
    for path, rival in ((one, other), (other, one)):
        unshared_folders = [name for name in path.split("/")[:-1] if name not in rival.split("/")]
        pattern = (
            escape(unshared_folders[0]) if unshared_folders else f"*{posixpath.splitext(path)[1]}"
        )
        choices[f"::exclude={pattern}"] = f"reads it as {rival}"
    return UnclearDataError(f"a row of {table} may stand for {one} or for {other}", choices)
