"""`predict` and `search` on one image or on any DATA."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from trunkhub.core.console import progress
from trunkhub.core.files import PathLike, output_file, page_guard, write_text
from trunkhub.core.keywords import with_defaults
from trunkhub.core.text import check_utf8
from trunkhub.data.images import IMAGE_SUFFIXES, ImageLike
from trunkhub_export.arrays import Floats
from trunkhub_export.running.extractor import Extractor
from trunkhub_serve.answers import Prediction, Predictions, SearchResults, render
from trunkhub_serve.explaining import HeatMapFolder
from trunkhub_serve.gallery.reading import Gallery, check_top
from trunkhub_serve.options import PredictOptions, SearchOptions
from trunkhub_serve.predictor import load_predictor

if TYPE_CHECKING:
    from trunkhub import Dataset


class _Batch(NamedTuple):
    embeddings: Floats
    paths: list[str | None]
    images: Iterator[ImageLike]
    """Read only if they are wanted."""
    labels: list[str | None]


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
            yield _Batch(extractor(self._file), [self._file.name], iter([self._file]), [None])
            return
        images = self._images
        with progress("Images", len(images)) as advance:
            for rows, embeddings in extractor.stream(images, skip_unreadable=skip_unreadable):
                part = images.subset(rows)
                labels = [images.classes[label] if label >= 0 else None for label in part.labels]
                pictures = map(images.image, rows.tolist())
                yield _Batch(embeddings, list(part.paths()), pictures, labels)
                advance(len(rows))


def predict(
    model: PathLike, data: "PathLike | Dataset", **options: Unpack[PredictOptions]
) -> Predictions:
    """Name each image's best classes, and say whether it is known at all.

    Args:
        model: Any MODEL with classes, or a gallery.
        data: One image file, or any DATA. Its labels are not read.
        **options: Any of `PredictOptions`.

    Returns:
        The predictions, or with `out` an empty list.
    """
    options = with_defaults(PredictOptions, options)
    top = options["top"]
    out = options["out"]
    explain = options["explain"]

    check_top(top)
    target = None if out is None else _table_file(out)
    queries = _Queries(data, options["split"])
    predictor = load_predictor(model, threshold=options["threshold"], device=options["device"])
    heat_maps = None if explain is None else HeatMapFolder(explain, predictor)

    def answer(batch: _Batch) -> Predictions:
        predictions = predictor.from_embeddings(batch.embeddings, batch.paths, top=top)
        if heat_maps:
            heat_maps.add(predictions, batch.images)
        return predictions

    batches = map(answer, queries.embed(predictor.extractor, options["skip_unreadable"]))
    if target is None:
        return Predictions(prediction for batch in batches for prediction in batch)
    rule = predictor.head.decision
    can_be_unsure = bool(rule and rule.sure_from)
    _write_table(target, batches, min(top, len(predictor.classes)), can_be_unsure=can_be_unsure)
    return Predictions()


def _table_file(out: PathLike) -> Path:
    from trunkhub.formats.rows import SUFFIXES, rows_guard  # Arrow is slow to import

    return output_file(out, *SUFFIXES, guard=rows_guard)


def _write_table(
    path: Path, batches: Iterator[Predictions], top: int, *, can_be_unsure: bool
) -> None:
    from trunkhub.formats.rows import write_rows

    lower_ranks = range(2, top + 1)
    types = {"path": "string", "label": "string", "score": "double", "known": "bool"}
    for rank in lower_ranks:
        types[f"label_{rank}"] = "string"
        types[f"score_{rank}"] = "double"
    # These come last, so that a program which reads the others by their places keeps working.
    types["probability"] = "double"
    for rank in lower_ranks:
        types[f"probability_{rank}"] = "double"
    if can_be_unsure:
        types["unsure"] = "bool"

    with write_rows(path, types) as append:
        for batch in batches:
            rows = [_as_row(prediction) for prediction in batch]
            append(**{column: [row.get(column) for row in rows] for column in types})


def _as_row(prediction: Prediction) -> dict[str, Any]:
    row = dict(vars(prediction))
    for rank, listed in enumerate(prediction.top, start=1):
        row[f"label_{rank}"] = listed.label
        row[f"score_{rank}"] = listed.score
        row[f"probability_{rank}"] = listed.probability
    return row


def search(
    gallery: PathLike, data: "PathLike | Dataset", **options: Unpack[SearchOptions]
) -> SearchResults:
    """Find each image's most similar images in a gallery, exactly.

    Args:
        gallery: Its folder.
        data: One image file, or any DATA.
        **options: Any of `SearchOptions`.

    Returns:
        A result for each image.
    """
    options = with_defaults(SearchOptions, options)
    html = options["html"]

    check_top(options["top"])
    page = None if html is None else output_file(html, ".html", ".htm", guard=page_guard)
    opened = Gallery(gallery, device=options["device"])
    results = SearchResults()
    images = []
    labels = []
    for batch in _Queries(data, options["split"]).embed(
        opened.extractor, options["skip_unreadable"]
    ):
        results += opened.search_embeddings(batch.embeddings, batch.paths, top=options["top"])
        images.append(batch.images)
        labels += batch.labels
    if page:
        name = Path(gallery).resolve().name
        text = render("search.html", results, chain(*images), gallery=name, labels=labels)
        write_text(page, text, page_guard)
    return results
