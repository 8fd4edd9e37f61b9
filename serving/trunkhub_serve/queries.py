"""`predict` and `search` on one image or on any DATA."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trunkhub.console import progress
from trunkhub.data.images import IMAGE_SUFFIXES, ImageLike
from trunkhub.files import PathLike, output_file, page_guard, write_text
from trunkhub.hardware import Device
from trunkhub.text import check_utf8
from trunkhub_export.arrays import Floats
from trunkhub_export.extractors.base import Extractor
from trunkhub_serve.answers import Predictions, SearchResults, render
from trunkhub_serve.gallery.reading import Gallery, check_top
from trunkhub_serve.predictor import load_predictor

if TYPE_CHECKING:
    from trunkhub import Dataset


class _Batch(NamedTuple):
    embeddings: Floats
    paths: list[str | None]
    images: Iterator[ImageLike]
    """Read only if they are wanted."""


class _Queries:
    """One image file is read directly, because importing the data layer takes a while."""

    def __init__(self, data: "PathLike | Dataset", split: str | None) -> None:
        path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else Path()
        is_image = path.suffix.lower() in IMAGE_SUFFIXES and path.is_file() and split is None
        self._file = path if is_image else None
        check_utf8(path.name)
        if not is_image:
            from trunkhub.data.resolver import open_queries

            self._images = open_queries(data, split)

    def embed(self, extractor: Extractor, skip_unreadable: bool) -> Iterator[_Batch]:
        if self._file:
            yield _Batch(extractor(self._file), [self._file.name], iter([self._file]))
            return
        images = self._images
        with progress("Images", len(images)) as advance:
            for rows, values in extractor.stream(images, skip_unreadable=skip_unreadable):
                yield _Batch(
                    values, [*images.subset(rows).paths()], map(images.image, rows.tolist())
                )
                advance(len(rows))


def predict(
    model: PathLike,
    data: "PathLike | Dataset",
    *,
    top: int = 5,
    threshold: float | None = None,
    split: str | None = None,
    out: PathLike | None = None,
    skip_unreadable: bool = False,
    device: Device = "auto",
) -> Predictions:
    """Name each image's best classes, and say whether it is known at all.

    Args:
        model: Any MODEL with classes, or a gallery.
        data: One image file, or any DATA. Its labels are not read.
        top: How many classes to list for each image.
        threshold: The least score of a known image; by default the model's own, if it has one.
        split: `train`, `val` or `test`; by default every image.
        out: A `.csv` or `.parquet` file to stream the predictions to, in place of returning them.
        skip_unreadable: Leave out, with a warning, images that cannot be decoded.
        device: Where to compute; `auto` prefers a GPU.

    Returns:
        The predictions, or with `out` an empty list.
    """
    check_top(top)
    target = None if out is None else _table_file(out)
    queries = _Queries(data, split)
    predictor = load_predictor(model, threshold=threshold, device=device)
    batches = (
        predictor.from_embeddings(batch.embeddings, batch.paths, top=top)
        for batch in queries.embed(predictor.extractor, skip_unreadable)
    )
    if target is None:
        return Predictions(prediction for batch in batches for prediction in batch)
    _write(target, batches, min(top, len(predictor.classes)))
    return Predictions()


def _table_file(out: PathLike) -> Path:
    from trunkhub.formats.rows import SUFFIXES, rows_guard  # Arrow is slow to import

    return output_file(out, *SUFFIXES, guard=rows_guard)


def _write(path: Path, batches: Iterator[Predictions], top: int) -> None:
    from trunkhub.formats.rows import write_rows

    types = {"path": "string", "label": "string", "score": "double", "known": "bool"}
    for rank in range(2, top + 1):
        types |= {f"label_{rank}": "string", f"score_{rank}": "double"}
    with write_rows(path, types) as append:
        for batch in batches:
            rows: list[dict[str, Any]] = [vars(prediction).copy() for prediction in batch]
            for row in rows:
                for rank, each in enumerate(row["top"], 1):
                    row |= {f"label_{rank}": each.label, f"score_{rank}": each.score}
            append(**{column: [row.get(column) for row in rows] for column in types})


def search(
    gallery: PathLike,
    data: "PathLike | Dataset",
    *,
    top: int = 5,
    split: str | None = None,
    html: PathLike | None = None,
    skip_unreadable: bool = False,
    device: Device = "auto",
) -> SearchResults:
    """Find each image's most similar images in a gallery, exactly.

    Args:
        gallery: Its folder.
        data: One image file, or any DATA.
        top: How many matches each image gets.
        split: `train`, `val` or `test`; by default every image.
        html: A page to write, which shows each query beside its matches.
        skip_unreadable: Leave out, with a warning, images that cannot be decoded.
        device: Where to compute; `auto` prefers a GPU.

    Returns:
        A result for each image.
    """
    check_top(top)
    page = None if html is None else output_file(html, ".html", ".htm", guard=page_guard)
    opened = Gallery(gallery, device=device)
    results = SearchResults()
    images = []
    for batch in _Queries(data, split).embed(opened.extractor, skip_unreadable):
        results += opened.search_embeddings(batch.embeddings, batch.paths, top=top)
        images.append(batch.images)
    if page:
        name = Path(gallery).resolve().name
        write_text(page, render("search.html", results, chain(*images), gallery=name), page_guard)
    return results
