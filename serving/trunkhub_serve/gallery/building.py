"""Making a gallery from data, or from the original files of another gallery."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from trunkhub.core.console import log, logs_shown, muted
from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike, atomic_write
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import Dataset
from trunkhub.data.looks import warn_about_cropping
from trunkhub.data.spec import upgrade_stored
from trunkhub_export.acceleration import accelerate, check_backend
from trunkhub_serve.gallery.adding import add_photos
from trunkhub_serve.gallery.info import GalleryChange
from trunkhub_serve.gallery.model import model_facts, write_model
from trunkhub_serve.gallery.paths import OriginalFiles
from trunkhub_serve.gallery.photos import Photos, read_photos
from trunkhub_serve.gallery.store import MODEL, Snapshot, Store, create, is_gallery
from trunkhub_serve.options import BuildOptions


@logs_shown()
def build_gallery(
    model: PathLike, data: PathLike | Dataset, out: PathLike, **options: Unpack[BuildOptions]
) -> GalleryChange:
    """Make a gallery: one folder with the model as ONNX, and the images' vectors and thumbnails.

    Args:
        model: Any MODEL, with or without a head. Of exported files, only ONNX.
        data: Any DATA, labelled or not, or an earlier gallery to rebuild from its original files.
        out: A new or empty folder.
        **options: Any of `BuildOptions`.

    Returns:
        The counts, and the files that a rebuild did not find.
    """
    options = with_defaults(BuildOptions, options)
    split = options["split"]

    check_backend(options["precision"], None)
    folder = Path(out).expanduser()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} exists; choose a new folder, or use 'trunkhub gallery add'")
    missing: list[str] = []
    renamed: dict[str, str] = {}
    if isinstance(data, Dataset) or not is_gallery(data):
        batches = [read_photos(data, split)]
    elif split is not None:
        raise InputError(f"a gallery has no splits; drop {as_option('split')}")
    else:
        old = Store(data)
        batches, missing = _find_originals(old)
        renamed = old.facts()["renamed"]

    with atomic_write(folder.resolve()) as tmp:
        tmp.mkdir()
        images = [photos.images for photos in batches]
        extractor = write_model(
            model, tmp / MODEL, options["device"], options["crop_mode"], images[0]
        )
        for part in images:
            extractor = extractor.with_preprocessing(part.with_range(extractor.preprocessing))
        warn_about_cropping(images[0], extractor.preprocessing)
        extractor = accelerate(extractor, precision=options["precision"], images=images)
        create(
            tmp,
            name=extractor.name,
            model=model_facts(extractor),
            bf16=extractor.bf16,
            variants=[extractor.variant],
            dimensions=extractor.num_features,
            model_threshold=extractor.head.threshold if extractor.head else None,
            renamed=renamed,
        )
        change = add_photos(Store(tmp), extractor, batches, options["skip_unreadable"])
        if not change.images:
            raise InputError(f"none of the images can be read, such as {images[0].path(0)}")
    if missing:
        message = "%d original files are gone or have changed, such as %s"
        log.warning(message, len(missing), missing[0])
    return replace(change, missing=tuple(missing))


def _find_originals(old: Store) -> tuple[list[Photos], list[str]]:
    """Find a gallery's images by their contents, with its labels. Name the files that are gone."""
    batches = []
    missing = []
    file_of = OriginalFiles()
    for source, wanted in old.read(_images_by_source).items():
        found_hashes: set[bytes] = set()
        try:
            with muted():
                current = read_photos(upgrade_stored(source), None)
        except InputError as error:
            log.warning("Cannot read %s: %s", source, error)
        else:
            rows = [row for row, digest in enumerate(current.hashes) if digest in wanted]
            hashes = [current.hashes[row] for row in rows]
            labels = [wanted[digest][1] for digest in hashes]
            group_keys = [current.group_keys[row] for row in rows]
            if rows:
                images = current.images.subset(np.array(rows))
                batches.append(Photos(source, images, hashes, labels, group_keys))
            found_hashes.update(hashes)
        for digest, (path, _) in wanted.items():
            if digest not in found_hashes:
                missing.append(file_of(source, path))
    if not batches:
        raise InputError(f"none of the original files of {old.folder} is where it was added from")
    return batches, missing


def _images_by_source(snapshot: Snapshot) -> dict[str, dict[bytes, tuple[str, str | None]]]:
    """Map each source to its images' hashes, and those to their paths and labels."""
    sources: dict[str, dict[bytes, tuple[str, str | None]]] = defaultdict(dict)
    query = "SELECT source, hash, path, label FROM images ORDER BY id"
    for source, digest, path, label in snapshot.db.execute(query):
        sources[source][digest] = (path, label)
    return sources
