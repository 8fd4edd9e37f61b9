"""Adding and removing images, and renaming classes. Each change is one transaction."""

import hashlib
import os
import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from trunkhub.core.console import log, logs_shown
from trunkhub.core.errors import InputError, as_option, suggest
from trunkhub.core.files import PathLike
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import Dataset
from trunkhub.data.listing import tidy_name
from trunkhub_serve.gallery.adding import add_photos
from trunkhub_serve.gallery.classes import refresh_classes
from trunkhub_serve.gallery.info import GalleryChange, count_images_and_classes
from trunkhub_serve.gallery.model import open_model
from trunkhub_serve.gallery.paths import OriginalFiles, shown_path
from trunkhub_serve.gallery.photos import read_photos
from trunkhub_serve.gallery.store import Store
from trunkhub_serve.gallery.tables import read_facts, write_facts
from trunkhub_serve.options import AddOptions, RemoveOptions


@logs_shown()
def add_to_gallery(
    gallery: PathLike, data: PathLike | Dataset, **options: Unpack[AddOptions]
) -> GalleryChange:
    """Add images, of known classes or of new ones.

    An image that is there already can only gain a label. A file whose contents have changed
    replaces the image that was added from it. If nothing is new, the gallery is not touched.

    Args:
        gallery: Its folder.
        data: One image, or any DATA.
        **options: Any of `AddOptions`.

    Returns:
        The counts.
    """
    options = with_defaults(AddOptions, options)
    label = options["label"]

    if label is not None:
        label = _checked_label(label, as_option("label"))
    store = Store(gallery)
    if _is_empty_folder(data):
        return GalleryChange(*store.read(lambda snapshot: count_images_and_classes(snapshot.db)))
    facts = store.facts()
    photos = read_photos(data, options["split"])
    labels = [label or facts["renamed"].get(given, given) for given in photos.labels]
    photos = replace(photos, labels=labels)
    if None in photos.labels:
        message = "Images without a label can be searched, but are no class; %s gives one"
        log.warning(message, as_option("label"))
    return add_photos(
        store, open_model(store, facts, options["device"]), [photos], options["skip_unreadable"]
    )


def remove_from_gallery(gallery: PathLike, **options: Unpack[RemoveOptions]) -> GalleryChange:
    """Remove a class or one image.

    Args:
        gallery: Its folder.
        **options: Any of `RemoveOptions`.

    Returns:
        The counts.
    """
    options = with_defaults(RemoveOptions, options)
    label = options["label"]
    path = options["path"]

    if (label is None) == (path is None):
        raise InputError(f"name what to remove: either {as_option('label')} or {as_option('path')}")
    with Store(gallery).write() as db:
        if label is not None:
            label = _existing_label(db, label)
            removed = db.execute("DELETE FROM images WHERE label = ?", [label]).rowcount
        else:
            image_id, label = _find_image(db, os.fspath(path or ""))
            removed = db.execute("DELETE FROM images WHERE id = ?", [image_id]).rowcount
        refresh_classes(db, [label])
        return GalleryChange(*count_images_and_classes(db), removed=removed)


def rename_in_gallery(
    gallery: PathLike, old: str, new: str, *, merge: bool = False
) -> GalleryChange:
    """Rename a class. Images that a later `add` finds under the old name get the new one.

    Args:
        gallery: Its folder.
        old: The class's name now.
        new: Its new name.
        merge: Let `new` be a class that exists. The two then become one.

    Returns:
        The counts.
    """
    new = _checked_label(new, "the new name")
    with Store(gallery).write() as db:
        old = _existing_label(db, old)
        if new in _labels(db) and new != old and not merge:
            remedy = f"{as_option('merge', True)} joins the two"
            raise InputError(f"the gallery has a class {new!r} already; {remedy}")
        count = db.execute("UPDATE images SET label = ? WHERE label = ?", [new, old]).rowcount

        # This maps the names that the data uses to the gallery's, through any earlier renaming.
        renamed = {old: old} | read_facts(db)["renamed"]
        for name_in_data, name_in_gallery in renamed.items():
            if name_in_gallery == old:
                renamed[name_in_data] = new
        write_facts(db, renamed=renamed)
        refresh_classes(db, [old, new])
        return GalleryChange(*count_images_and_classes(db), renamed=count)


def _is_empty_folder(data: PathLike | Dataset) -> bool:
    if isinstance(data, Dataset):
        return False
    folder = Path(data).expanduser()
    if not os.path.isdir(folder):  # noqa: PTH112  # Path's raises for a name that is too long
        return False
    return all(
        entry.name.startswith(".") or (not entry.is_symlink() and _is_empty_folder(entry))
        for entry in folder.iterdir()
    )


def _checked_label(label: str, what: str) -> str:
    label = tidy_name(label)
    if not label:
        raise InputError(f"{what} is empty; name the class")
    if label.encode(errors="replace").decode() != label:
        raise InputError(f"{what} is not valid Unicode; check the terminal's encoding")
    return label


def _labels(db: sqlite3.Connection) -> list[str]:
    return [label for (label,) in db.execute("SELECT label FROM classes")]


def _existing_label(db: sqlite3.Connection, label: str) -> str:
    labels = _labels(db)
    if tidy_name(label) not in labels:
        remedy = suggest(label, labels, "'trunkhub gallery info' lists the classes")
        raise InputError(f"the gallery has no class {label!r}; {remedy}")
    return tidy_name(label)


def _find_image(db: sqlite3.Connection, path: str) -> tuple[int, str | None]:
    """Return the id and label of the image that has this file's contents, or else this path."""
    file = Path(path).expanduser()
    if file.is_file():
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest()[:16]
        row = db.execute("SELECT id, label FROM images WHERE hash = ?", [digest]).fetchone()
        if row:
            return row

    file_of = OriginalFiles()
    wanted_file = os.path.normpath(file.absolute())
    by_shown_path = []
    by_file = []
    for image_id, label, source, stored in db.execute("SELECT id, label, source, path FROM images"):
        if not stored.endswith(file.name):
            continue
        original = file_of(source, stored)
        if shown_path(stored, label) == path:
            by_shown_path.append((image_id, label, original))
        elif original == wanted_file:
            by_file.append((image_id, label, original))
    matches = by_shown_path or by_file
    if not matches:
        raise InputError(f"the gallery has no image {path}; give its path as 'search' prints it")
    image_id, label, original = matches[0]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} images have the path {path}; name one, as in {original}")
    return image_id, label
