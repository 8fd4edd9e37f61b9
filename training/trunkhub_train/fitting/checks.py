"""What `fit` refuses in its data, and what it leaves out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from trunkhub import Dataset, ImageSet, InputError
from trunkhub.core.console import log
from trunkhub.core.errors import as_option
from trunkhub.data.checking.check import data_warnings, inspect_images
from trunkhub.data.dataset import concatenate
from trunkhub.data.digests import Digests

_MOST_TYPOS = 2
_NUMBER = re.compile(r"\d+(\.\d+)?")
_MARKS = re.compile(r"\d+|(?<![^\W_])[^\W_](?![^\W_])")


def checked(data: Dataset, *, skip_faulty: bool) -> tuple[Dataset, Digests]:
    """Return the data without the images that cannot be used, and the hashes of those.

    An unreadable image, one image under two labels, and a misspelt label are refused unless
    `skip_faulty` is set.
    """
    labelled = {name: part.subset(part.labels >= 0) for name, part in data.splits.items()}
    unlabelled = sum(map(len, data.splits.values())) - sum(map(len, labelled.values()))
    usable = replace(data, splits=labelled)
    splits = {name: usable.labelled(name) for name in ("train", *data.splits)}
    images = concatenate(*splits.values())
    faults, faulty = _find_faults(images)
    if faults and not skip_faulty:
        more = f" (and {len(faults) - 1} more)"
        raise InputError(
            f"{faults[0]}{more if faults[1:] else ''}; fix the data, or leave them out with "
            f"{as_option('skip_faulty', True)}"
        )
    notes = [f"Left out, as they have no label: {unlabelled} images."] if unlabelled else []
    if faulty:
        notes.append(f"Left out as faulty: {len(faulty)} images.")
        log.warning("%s One is %s", notes[-1], images.path(faulty[0]))
    for warning in data_warnings(data):
        log.warning("%s", warning)

    sound = {
        name: part.subset(~np.isin(part.rows, images.rows[faulty])) for name, part in splits.items()
    }
    learnt = np.unique(sound["train"].labels)
    if len(learnt) < 2:
        raise InputError(f"{data.name} has training images of fewer than two classes; add another")
    scorable = {name: part.subset(np.isin(part.labels, learnt)) for name, part in sound.items()}
    unscorable = sum(map(len, sound.values())) - sum(map(len, scorable.values()))
    if unscorable:
        notes.append(f"Left out, as their class has no training image: {unscorable} images.")
    splits = {name: part for name, part in scorable.items() if len(part)}
    usable = replace(data, splits=splits, notes=(*data.notes, *notes))
    return usable, images.subset(np.array(faulty, np.int64)).digests()


def _find_faults(images: ImageSet) -> tuple[list[str], list[int]]:
    """Return a message for each fault, and the images that have one."""
    unreadable, copies = inspect_images(images)
    faults = list(unreadable.values())
    faulty = list(unreadable)
    for members, identical in copies:
        others = members[images.labels[members] != images.labels[members[0]]]
        if identical and len(others):
            faults.append(
                f"{_named(images, members[0])} is the same as {_named(images, others[0])}"
            )
            faulty += members.tolist()
    for typo, meant in _misspelt_classes(images):
        members = np.flatnonzero(images.labels == typo)
        faults.append(f"{_named(images, members[0])} may mean the class {meant!r}")
        faulty += members.tolist()
    return faults, faulty


def _misspelt_classes(images: ImageSet) -> Iterator[tuple[int, str]]:
    """Yield each tiny class whose name is all but that of a far larger one, with that name."""
    sizes = np.bincount(images.labels, minlength=len(images.classes))
    for label in np.flatnonzero((sizes > 0) & (sizes <= _MOST_TYPOS)).tolist():
        name = images.classes[label].casefold()
        # A number or a single letter tells `grade 2` from `grade 3`, and `size S` from `size M`.
        marks = _MARKS.findall(name)
        larger = {
            other.casefold(): other
            for other, size in zip(images.classes, sizes, strict=True)
            if size >= 5 * sizes[label] and _MARKS.findall(other.casefold()) == marks
        }
        for match in get_close_matches(name, larger, n=1, cutoff=0.8):
            if abs(len(match) - len(name)) <= 1:  # `unripe` is no slip for `ripe`
                yield label, larger[match]
                break
        else:  # Swapped letters change most of a short name, as in `godo`.
            for other in larger:
                if len(name) > 2 and sorted(other) == sorted(name):
                    yield label, larger[other]


def check_numbers_kept_their_form(classes: Sequence[str], earlier: Sequence[str]) -> None:
    """Refuse the class `7` where a run had `007`, as that is what a spreadsheet makes of it."""
    for gone in set(earlier) - set(classes):
        for new in set(classes) - set(earlier):
            if _NUMBER.fullmatch(gone) and _NUMBER.fullmatch(new) and float(gone) == float(new):
                raise InputError(
                    f"this run has the class {gone!r}, but the data calls it {new!r}; if a "
                    "spreadsheet changed that, import the column as text, and else fit a new run"
                )


def _named(images: ImageSet, index: int) -> str:
    return f"{images.path(index)} (labelled {images.classes[images.labels[index]]!r})"
