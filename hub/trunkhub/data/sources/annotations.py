"""Annotation files that hold labels in a form that is not read, such as boxes."""

import re

from trunkhub.data.images import has_image_suffix
from trunkhub.data.sources.folders import by_folders_choice, has_class_folders
from trunkhub.data.sources.options import NO_LABELS, UnclearDataError
from trunkhub.data.sources.tree import Tree, stem_of

_START_BYTES = 1 << 20
_PROBES = 20
_UNREAD_SUFFIXES = (
    *(".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".rds", ".feather", ".arrow"),
    *(".db", ".sqlite", ".numbers", ".dat", ".data", ".lst"),
    *(".zip", ".gz", ".bz2", ".xz", ".zst", ".7z"),
)
_CROP = "crop each box into the folder of its class, or write a CSV file of path,label"
_TABLE = "write a CSV file of path,label"
# A file's extension, a sign in its contents, its kind, and what makes data for a classifier of it.
_KINDS = (
    (".txt", r"\A\s*\d+( +-?\d*\.?\d+(e-?\d+)?){4,}", "YOLO boxes", _CROP),
    (".xml", r"<annotations>", "CVAT annotations", "export them from CVAT as ImageNet"),
    (".xml", r"<annotation[ >]", "Pascal VOC annotations", _CROP),
    (".json", r'"(categories|images)"\s*:\s*\[\s*\{|"category_id"', "COCO annotations", _CROP),
    (".json", r'"(shapes|regions|annotations)"\s*:', "a labelling tool's annotations", _TABLE),
    (".json", r'"(label|labels|class)"\s*:', "labels", _TABLE),
    (".cls", r"\S", "labels", _TABLE),
)


def refuse_annotations(tree: Tree, tables: set[str]) -> None:
    """Stop at a file, other than `tables`, that may say more about the images than their folders.

    Raises:
        UnclearDataError: If there is one.
    """
    for suffix in (".txt", ".xml", ".json", ".cls", ".yaml", *_UNREAD_SUFFIXES):
        paths = [path for path in tree.ending(suffix) if path not in tables]
        sidecars = [path for path in paths if tree.is_sidecar(path)]
        others = [path for path in paths if not tree.is_sidecar(path)]
        for path in [*_sample(sidecars), *_sample(others)]:
            problem = _describe(tree, path, suffix)
            if problem:
                choices = by_folders_choice(tree.images) if has_class_folders(tree.images) else {}
                raise UnclearDataError(problem, choices | NO_LABELS)


def _sample(paths: list[str]) -> list[str]:
    return paths[:: max(1, len(paths) // _PROBES)]


def _describe(tree: Tree, path: str, suffix: str) -> str | None:
    """Say what annotations a file seems to hold and how to use them, or return None."""
    if suffix in _UNREAD_SUFFIXES:
        is_named_so = re.search("label|annot|truth", stem_of(path), re.IGNORECASE)
        return f"{path} cannot be read. If it has labels, {_TABLE}" if is_named_so else None
    try:
        with (tree.root / path).open("rb") as stream:
            start = stream.read(_START_BYTES).decode(errors="ignore")  # the signs are ASCII
    except OSError:
        return None

    words = [*re.findall(r"[\w.()-]+", start), *re.findall(r"[\w .()-]+", start)]
    named = set(filter(has_image_suffix, words))
    is_about_images = tree.is_sidecar(path) or any(map(tree.is_sidecar, named))
    for kind_suffix, pattern, kind, remedy in _KINDS:
        # COCO's list of images may follow its boxes, past the part that was read.
        if (
            kind_suffix == suffix
            and (is_about_images or "COCO" in kind)
            and re.search(pattern, start)
        ):
            return f"{path} holds {kind}. They are not read: to use them, {remedy}"
    is_shorter_than_a_caption = 0 < len(start.split()) <= 2
    if suffix == ".txt" and tree.is_sidecar(path) and is_shorter_than_a_caption:
        return f"{path} may hold its image's label. It is not read: to use such files, {_TABLE}"
    if sum(map(tree.is_sidecar, named)) >= max(2, min(_PROBES, len(tree.images) / 2)):
        return f"{path} names these images, but is no table. If it has labels, {_TABLE}"
    return None
