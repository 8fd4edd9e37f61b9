"""What `fit` refuses in its data, and what it leaves out."""

from dataclasses import replace

import numpy as np

from trunkhub import Dataset, ImageSet, InputError
from trunkhub.console import log
from trunkhub.data.checking.check import data_warnings, inspect_images
from trunkhub.data.splits import is_sampled


def checked(data: Dataset, *, skip_faulty: bool) -> Dataset:
    """Return the data without images that would falsify a score, or refuse it.

    Copies that merely look alike, or that a sampled split has divided, are not the user's fault:
    they leave the training split without `skip_faulty`.
    """
    splits = {name: data.labelled(name) for name in ("train", *data.splits)}
    images = joined(data, *splits.values())
    in_train = np.isin(images.rows, splits["train"].rows)
    unreadable, copies = inspect_images(images)
    faults, dropped = list(unreadable.values()), list(unreadable)
    for members, identical in copies:
        leaked = members[in_train[members]]
        if identical and len(set(images.labels[members])) > 1:
            other = members[images.labels[members] != images.labels[members[0]]][0]
            faults.append(f"{_named(images, members[0])} is the same as {_named(images, other)}")
            dropped += members.tolist()
        elif 0 < len(leaked) < len(members):
            dropped += leaked.tolist()
            if identical and not is_sampled(data, "test"):
                held = images.path(members[~in_train[members]][0])
                faults.append(
                    f"the training image {images.path(leaked[0])} is also held out: {held}"
                )
    shared = in_train & (images.groups >= 0) & np.isin(images.groups, images.groups[~in_train])
    for row in np.flatnonzero(shared).tolist():
        faults.append(f"the training image {images.path(row)} is of a group that is also held out")
        dropped.append(row)
    if faults and not skip_faulty:
        more = f" (and {len(faults) - 1} more, which 'trunkhub data check' lists)" * (
            len(faults) > 1
        )
        raise InputError(f"{faults[0]}{more}; fix the data, or leave them out with --skip-faulty")
    notes = []
    if dropped:
        notes.append(
            f"Left out as faulty, or as copies of held-out images: {len(set(dropped))} images."
        )
        log.warning("%s One is %s", notes[0], images.path(dropped[0]))
    for warning in data_warnings(data):
        log.warning("%s", warning)
    kept = {
        name: part.subset(~np.isin(part.rows, images.rows[dropped]))
        for name, part in splits.items()
    }
    if len(learnt := np.unique(kept["train"].labels)) < 2:
        raise InputError(f"{data.name} has training images of fewer than two classes; add another")
    scorable = {name: part.subset(np.isin(part.labels, learnt)) for name, part in kept.items()}
    if strangers := sum(map(len, kept.values())) - sum(map(len, scorable.values())):
        notes.append(f"Left out, as their class has no training image: {strangers} images.")
    splits = {name: part for name, part in scorable.items() if len(part)}
    return replace(data, splits=splits, notes=(*data.notes, *notes))


def joined(data: Dataset, *parts: ImageSet) -> ImageSet:
    return data.images.subset(np.isin(data.images.rows, np.concatenate([p.rows for p in parts])))


def _named(images: ImageSet, index: int) -> str:
    return f"{images.path(index)} (labelled {images.classes[images.labels[index]]!r})"
