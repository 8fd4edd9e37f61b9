"""Searching a gallery, and classifying by its class means."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, cast

from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device, check_device
from trunkhub.data.images import ImageLike
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.head import Head, cosine_head
from trunkhub_export.running.extractor import Extractor, as_list
from trunkhub_export.running.similarity import nearest
from trunkhub_serve.answers import Match, SearchResult, SearchResults, names_of
from trunkhub_serve.gallery.info import GalleryInfo, describe
from trunkhub_serve.gallery.model import made_vectors, open_model
from trunkhub_serve.gallery.paths import shown_path
from trunkhub_serve.gallery.store import Snapshot, Store, UnusableGalleryError, stamp_of
from trunkhub_serve.gallery.tables import from_blobs, read_thumbnail, read_vectors

T = TypeVar("T")


class _Latest(Generic[T]):
    """Keeps what was loaded for the latest version, or why that version cannot be loaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._version: object = None
        self._loaded: T | None = None
        self._refusal: str | None = None

    def get(self, version: object, load: Callable[[], T]) -> T:
        with self._lock:
            if version != self._version:
                self._version = None  # until the loading has ended, as any other error may stop it
                self._loaded = None  # first, or the old and the new would be held at once
                self._refusal = None
                try:
                    self._loaded = load()
                except UnusableGalleryError as error:
                    self._refusal = str(error)
                self._version = version
            if self._refusal is not None:
                raise UnusableGalleryError(self._refusal)
            return cast(T, self._loaded)


class Gallery:
    """A gallery, open for reading. Every call sees the latest change, by whatever process.

    If the gallery is replaced, the next call opens the new one, with its model. While it is
    missing or half copied, calls raise an `InputError`.
    """

    def __init__(self, folder: PathLike, *, device: Device = "auto") -> None:
        """Open a gallery.

        Args:
            folder: What `build_gallery` wrote.
            device: Where its model computes; `auto` prefers a GPU.
        """
        check_device(device)
        self._store = Store(folder)
        self._device = device
        self._extractor: Extractor | None = None
        self._models = _Latest[Extractor]()
        self._heads = _Latest[Head | None]()
        self._vectors = _Latest[tuple[Ints, Floats]]()

    @property
    def extractor(self) -> Extractor:
        """The gallery's model."""
        facts = self._store.facts()
        extractor = self._extractor
        if extractor is None or not made_vectors(extractor, facts):
            version = (facts["model"], stamp_of(self._store.model))
            extractor = self._models.get(
                version, lambda: open_model(self._store, facts, self._device)
            )
            self._extractor = extractor
        return extractor

    @property
    def head(self) -> Head | None:
        """The classifier by class means, unless no image has a label."""
        return self.head_for(None)

    def head_for(self, extractor: Extractor | None) -> Head | None:
        """Get the classifier, unless the gallery has meanwhile been replaced by another model's.

        Args:
            extractor: What computed the embeddings to classify; None if there are none.

        Returns:
            The classifier by class means, unless no image has a label.
        """

        def read(snapshot: Snapshot) -> Head | None:
            self._check_model(extractor, snapshot)
            return self._heads.get(snapshot.version, lambda: _read_head(snapshot))

        return self._store.read(read)

    def info(self) -> GalleryInfo:
        """Describe the gallery as it is now.

        Returns:
            Its model, its classes with their sizes, and its threshold.
        """
        return self._store.read(describe)

    def search(self, images: ImageLike | Sequence[ImageLike], *, top: int = 5) -> SearchResults:
        """Find the most similar images, exactly.

        Args:
            images: Paths, file contents, PIL images or uint8 arrays, or one of them.
            top: How many matches each gets.

        Returns:
            A result for each image.
        """
        listed = as_list(images)
        extractor = self.extractor
        results = self.search_embeddings(
            extractor(listed), names_of(listed), top=top, extractor=extractor
        )
        results._images = listed
        return results

    def search_embeddings(
        self,
        embeddings: Floats,
        paths: Sequence[str | None],
        *,
        top: int = 5,
        extractor: Extractor | None = None,
    ) -> SearchResults:
        """Search with what the gallery's `extractor` has computed.

        Args:
            embeddings: Shape (N, D).
            paths: A name for each.
            top: How many matches each gets.
            extractor: What computed them; by default the one that the gallery gave last. If the
                gallery has another model by now, the search is refused.

        Returns:
            A result for each embedding.
        """
        check_top(top)
        extractor = extractor or self._extractor

        def read(snapshot: Snapshot) -> SearchResults:
            self._check_model(extractor, snapshot)
            ids, vectors = self._vectors.get(
                snapshot.version, lambda: read_vectors(snapshot.db, snapshot.facts)
            )
            similarities, rows = nearest(vectors, embeddings, top, normalized=True)
            results = SearchResults()
            for path, match_ids, cosines in zip(paths, ids[rows], similarities, strict=True):
                pairs = zip(match_ids.tolist(), cosines.tolist(), strict=True)
                matches = tuple(_read_match(snapshot.db, *pair) for pair in pairs)
                results.append(SearchResult(path, matches))
            return results

        return self._store.read(read)

    def _check_model(self, extractor: Extractor | None, snapshot: Snapshot) -> None:
        if extractor is not None and not made_vectors(extractor, snapshot.facts):
            raise UnusableGalleryError(
                f"the gallery {self._store.folder} has been replaced by one of another model "
                "since these images were embedded; try again"
            )


def check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")


def _read_head(snapshot: Snapshot) -> Head | None:
    means = dict(snapshot.db.execute("SELECT label, mean FROM classes ORDER BY label"))
    if not means:
        return None
    vectors = from_blobs(means.values(), snapshot.facts["dimensions"])
    return cosine_head(vectors, list(means), snapshot.facts["scale"], snapshot.facts["threshold"])


def _read_match(db: sqlite3.Connection, image_id: int, similarity: float) -> Match:
    query = "SELECT path, label, hash FROM images WHERE id = ?"
    path, label, digest = db.execute(query, [image_id]).fetchone()
    return Match(shown_path(path, label), label, round(similarity, 6), read_thumbnail(db, digest))
