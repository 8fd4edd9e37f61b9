"""Telling segmentation masks from the photos that they belong to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from glob import escape

import numpy as np
from PIL import Image

from trunkhub.data.images import UnreadableImageError, decoding, open_image
from trunkhub.data.sources.folders import by_folders_choice
from trunkhub.data.sources.labels import placeholders_among
from trunkhub.data.sources.options import NONE, SourceOptions, UnclearDataError
from trunkhub.data.sources.tree import stem_of

_WORD = r"(?:masks?|seg|segs|segmentations?|gt|ground[ _-]?truths?|labels?|annotations?|trimaps?)"
_FOLDER = re.compile(rf"(?:.*[ _-])?{_WORD}(?:[ _-].*|class|object)?", re.IGNORECASE)
_ENDING = re.compile(rf"([ _.-]{_WORD})(?:[ _-]?[0-9]+)?$", re.IGNORECASE)
_HINTS = (b"mask", b"seg", b"gt", b"truth", b"label", b"annot", b"trimap")
_PROBES = 8


@dataclass(frozen=True)
class _Suspects:
    """Images that one sign in their paths marks as masks."""

    rows: list[int]
    pattern: str
    """The value of `::exclude` that matches them."""
    is_conclusive: bool
    """Whether the sign alone makes it likely. A folder `mask` may well be a class of faces."""


def find_masks(paths: list[str], read: Callable[[str], bytes], options: SourceOptions) -> set[int]:
    """Return the rows that are masks by three signs: their names, their photos and their pixels.

    Raises:
        UnclearDataError: If the signs disagree.
    """
    kinds = list(_suspects(paths))
    if not kinds:
        return set()
    suspected = {row for kind in kinds for row in kind.rows}
    photos = {stem_of(path): path for row, path in enumerate(paths) if row not in suspected}
    may_ask = photos and options.folders is None and options.label != NONE
    masks: set[int] = set()
    for kind in kinds:
        candidates = [paths[row] for row in kind.rows]
        stems = (_ENDING.sub("", stem_of(path)) for path in candidates)
        partners = [photos[stem] for stem in stems if stem in photos]
        are_paired = 2 * len(partners) > len(candidates)
        stand_out = _are_flat(candidates, read) and not _are_flat(
            partners or [*photos.values()], read
        )
        if are_paired and stand_out:
            masks.update(kind.rows)
        elif may_ask and (stand_out or (are_paired and kind.is_conclusive)):
            raise UnclearDataError(
                f"{len(candidates):,} images such as {candidates[0]} may be segmentation masks",
                {f"::exclude={kind.pattern}": "leaves them out", **by_folders_choice(paths)},
            )
    return masks


def note_on(masks: set[int]) -> str:
    return f"{len(masks):,} segmentation masks are left out."


def _suspects(paths: list[str]) -> Iterator[_Suspects]:
    by_folder = defaultdict(list)
    by_ending = defaultdict(list)
    # These two tests spare most sets the loops below. Digits only slow the search.
    letters = "\n".join(paths).encode().translate(None, b"0123456789").lower()
    has_hints = any(hint in letters for hint in _HINTS)
    has_png_among_others = 0 < letters.count(b".png") < len(paths)
    if has_hints:
        marks: dict[str, str] = {}
        for row, path in enumerate(paths):
            folder = path.rpartition("/")[0]
            if folder not in marks:
                names = set(filter(_FOLDER.fullmatch, folder.split("/")))
                marks[folder] = min(names - placeholders_among(names), default="")
            ending = _ENDING.search(stem_of(path))
            if ending:
                by_ending[ending[1]].append(row)
            elif marks[folder]:
                by_folder[marks[folder]].append(row)
    for ending_text, rows in by_ending.items():
        yield _Suspects(rows, f"*{ending_text}*", is_conclusive=True)
    for name, rows in by_folder.items():
        if len(rows) < len(paths):  # or it only wraps the data, as `seg_data` would
            yield _Suspects(rows, escape(name), is_conclusive=False)
    if has_png_among_others:
        yield from _pngs_beside_photos(paths)


def _pngs_beside_photos(paths: list[str]) -> Iterator[_Suspects]:
    """A mask may differ from its photo in the extension alone: `7.png` beside `7.jpg`."""
    is_png = [path[-4:].lower() == ".png" for path in paths]
    photos = {path.rpartition(".")[0] for path, png in zip(paths, is_png, strict=True) if not png}
    rows = [row for row, path in enumerate(paths) if is_png[row] and path[:-4] in photos]
    if rows:
        yield _Suspects(rows, "*.png", is_conclusive=False)


def _are_flat(paths: list[str], read: Callable[[str], bytes]) -> bool:
    """Tell whether most of a few images are areas of a handful of levels, as no photo is."""
    verdicts = []
    for path in paths[:: max(1, len(paths) // _PROBES)]:
        try:
            with decoding(path):
                image = open_image(read(path))
                image.thumbnail((256, 256), Image.Resampling.NEAREST, reducing_gap=None)
                levels = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
        except UnreadableImageError:  # whoever uses the image will name it
            continue
        counts = np.sort(np.unique(levels, return_counts=True)[1])
        # The second test allows for soft edges and the ripples of JPEG.
        verdicts.append(len(counts) <= 16 or counts[-8:].sum() > 0.85 * levels.size)
    return 2 * sum(verdicts) > len(verdicts)
