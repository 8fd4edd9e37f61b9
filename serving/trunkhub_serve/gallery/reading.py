"""Searching a gallery, and classifying by its class means."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub.console import log
from trunkhub.data.images import ImageLike
from trunkhub.errors import InputError
from trunkhub.files import PathLike
from trunkhub.hardware import GPU, Device, check_device, count_gpus
from trunkhub.text import printable
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.extractors.base import Extractor, as_list
from trunkhub_export.extractors.onnx_runtime import OnnxExtractor
from trunkhub_export.extractors.similarity import nearest
from trunkhub_export.head import Head, cosine_head
from trunkhub_serve.answers import Match, SearchResult, SearchResults, names_of
from trunkhub_serve.gallery.store import MODEL, Store, from_blobs, read_facts

_CLASSES_LISTED = 30


@dataclass(frozen=True)
class GalleryInfo:
    """What a gallery holds. Printing gives a summary."""

    model: str
    """The model's name."""
    weights_hash: str
    """The hash of its weights."""
    dimensions: int
    """The width of a vector."""
    images: int
    """All images, labelled or not."""
    classes: dict[str, int]
    """The images of each class."""
    threshold: float | None
    """The least cosine of a known image with its class's mean, if there is a threshold."""
    precision: str = "float32"
    """What computed the vectors, such as `bf16`, or `bf16 and float32` if both have."""

    def __str__(self) -> str:
        threshold = "none" if self.threshold is None else f"{self.threshold:.3f}"
        lines = [
            f"{self.images:,} images in {len(self.classes):,} classes",
            f"Model: {self.model}, {self.dimensions} dimensions, {self.precision}",
            f"Threshold: {threshold}",
            *(
                f"{count:>8,}  {label}"
                for label, count in [*self.classes.items()][:_CLASSES_LISTED]
            ),
        ]
        if (more := len(self.classes) - _CLASSES_LISTED) > 0:
            lines.append(f"and {more:,} more classes, which --json lists")
        return "\n".join(map(printable, lines))


class Gallery:
    """A gallery, open for reading. Every call sees the latest change, by whatever process."""

    def __init__(self, folder: PathLike, *, device: Device = "auto") -> None:
        """Open a gallery.

        Args:
            folder: What `build_gallery` wrote.
            device: Where its model computes; `auto` prefers a GPU.
        """
        check_device(device)
        self._store, self._device = Store(folder), device
        self._head: tuple[int, Head | None] = -1, None
        self._index: tuple[int, Ints, Floats] | None = None

    @cached_property
    def extractor(self) -> Extractor:
        """The gallery's model."""
        return open_model(self._store, self._device)

    @property
    def head(self) -> Head | None:
        """The classifier by class means, unless no image has a label."""
        with self._store.transaction() as db:
            facts = read_facts(db)
            if self._head[0] != facts["revision"]:
                means = dict(db.execute("SELECT label, mean FROM classes ORDER BY label"))
                vectors = from_blobs(means.values(), facts["dimensions"])
                head = cosine_head(vectors, list(means), threshold=facts["threshold"])
                self._head = facts["revision"], head if means else None
            return self._head[1]

    def search(self, images: ImageLike | Sequence[ImageLike], *, top: int = 5) -> SearchResults:
        """Find the most similar images, exactly.

        Args:
            images: Paths, file contents, PIL images or uint8 arrays, or one of them.
            top: How many matches each gets.

        Returns:
            A result for each image.
        """
        listed = as_list(images)
        results = self.search_embeddings(self.extractor(listed), names_of(listed), top=top)
        results._images = listed
        return results

    def search_embeddings(
        self, embeddings: Floats, paths: Sequence[str | None], *, top: int = 5
    ) -> SearchResults:
        """Search with what the gallery's `extractor` has computed.

        Args:
            embeddings: Shape (N, D).
            paths: A name for each.
            top: How many matches each gets.

        Returns:
            A result for each embedding.
        """
        check_top(top)
        with self._store.transaction() as db:
            ids, vectors = self._vectors(db)
            similarities, rows = nearest(vectors, embeddings, top, normalized=True)
            return SearchResults(
                SearchResult(
                    path, tuple(_match(db, *each) for each in zip(found, values, strict=True))
                )
                for path, found, values in zip(
                    paths, ids[rows].tolist(), similarities.tolist(), strict=True
                )
            )

    def _vectors(self, db: sqlite3.Connection) -> tuple[Ints, Floats]:
        facts = read_facts(db)
        if self._index is None or self._index[0] != facts["revision"]:
            self._index = None  # or the old and the new would be held at once
            (count,) = db.execute("SELECT count(*) FROM images").fetchone()
            ids, vectors = (
                np.empty(count, np.int64),
                np.empty((count, facts["dimensions"]), np.float32),
            )
            cursor = db.execute("SELECT id, vector FROM images ORDER BY id")
            for start in range(0, count, 4096):
                part = slice(start, start + 4096)
                ids[part], blobs = zip(*cursor.fetchmany(4096), strict=True)
                vectors[part] = from_blobs(blobs, facts["dimensions"])
            self._index = facts["revision"], ids, vectors
        return self._index[1:]


def gallery_info(gallery: PathLike) -> GalleryInfo:
    """Describe a gallery.

    Args:
        gallery: Its folder.

    Returns:
        Its model, its classes with their sizes, and its threshold.
    """
    with Store(gallery).transaction() as db:
        facts = read_facts(db)
        return GalleryInfo(
            model=facts["name"],
            weights_hash=facts["model"]["weights_hash"],
            dimensions=facts["dimensions"],
            images=db.execute("SELECT count(*) FROM images").fetchone()[0],
            classes=dict(db.execute("SELECT label, count FROM classes ORDER BY label")),
            threshold=facts["threshold"],
            precision=" and ".join(facts.get("variants", [facts["model"]["variant"]])),
        )


def identity_of(extractor: Extractor) -> dict[str, Any]:
    """Return what tells the file from any other model, whatever runs it."""
    preprocessing = extractor.preprocessing.model_dump(mode="json")
    return {
        "weights_hash": extractor.weights_hash,
        "variant": extractor.stored_variant,
    } | preprocessing


def open_model(store: Store, device: Device) -> Extractor:
    """Load the gallery's model, unless it is not the one that made its vectors."""
    if not (path := store.folder / MODEL).is_file():
        raise InputError(f"the gallery {store.folder} has lost its {MODEL}; restore it")
    with store.transaction() as db:
        facts = read_facts(db)
    extractor = (
        _open_in_bf16(path, device) if facts.get("bf16") else OnnxExtractor(path, None, device)
    )
    if any(identity_of(extractor).get(key) != value for key, value in facts["model"].items()):
        raise InputError(
            f"{path} is not the model that made the gallery's vectors; restore it, or make a new "
            f"gallery with 'trunkhub gallery build NEW_MODEL {store.folder} --out NEW_GALLERY'"
        )
    return extractor


def _open_in_bf16(path: Path, device: Device) -> Extractor:
    from trunkhub_export.extractors.openvino_runtime import OpenVinoExtractor, has_bf16

    may_use_gpu = device == GPU or (device == "auto" and count_gpus())
    plain = OnnxExtractor(path, None, device) if may_use_gpu else None
    if (plain is None or plain.on_cpu) and has_bf16():
        return OpenVinoExtractor(path, None, bf16=True)
    log.warning(
        "The gallery was made in bf16, which takes OpenVINO on a CPU that has it. Here it computes "
        "without, so similarities may differ slightly"
    )
    return plain or OnnxExtractor(path, None, device)


def check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")


def _match(db: sqlite3.Connection, row: int, similarity: float) -> Match:
    query = "SELECT path, label, jpeg FROM images JOIN thumbnails USING (hash) WHERE id = ?"
    path, label, jpeg = db.execute(query, [row]).fetchone()
    return Match(path, label, round(similarity, 6), jpeg)
