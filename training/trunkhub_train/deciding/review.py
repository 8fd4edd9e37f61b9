"""`review`: a table of the most doubtful labels, and of the photos most worth labelling."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trunkhub import Dataset, ImageSet, InputError
from trunkhub.core.console import log, logs_shown
from trunkhub.core.files import PathLike, output_file, page_guard, write_text
from trunkhub.core.hardware import Device
from trunkhub.data.resolver import open_images
from trunkhub.data.sources.readers import FileReader
from trunkhub.formats.rows import write_rows
from trunkhub.formats.trained_on import trained_on
from trunkhub_export import load_extractor
from trunkhub_export.arrays import Floats
from trunkhub_export.running.cache import extract
from trunkhub_train.deciding.fitted import Fitted, open_fitted
from trunkhub_train.fitting.page import picture_of, render_page

DOUBTFUL = "doubtful label"
UNLABELLED = "no label"
_MOST_PICTURES = 120  # of each kind


@dataclass(frozen=True)
class _Row:
    images: ImageSet
    index: int
    path: str
    label: str | None
    proposed: str | None
    probability: float | None
    doubt: float | None
    """From 0 to 1: how unlikely the model finds the label, or without one how torn it is."""
    split: str | None
    group: str | None

    @property
    def reason(self) -> str | None:
        if self.label is None:
            return UNLABELLED
        return DOUBTFUL if self.proposed not in (None, self.label) else None


@logs_shown()
def review(
    model: PathLike,
    data: PathLike | Dataset | None = None,
    *,
    out: PathLike,
    device: Device = "auto",
) -> Path:
    """List every photo, with the doubtful labels first and then the photos most worth labelling.

    A training photo is judged by the validation fold that held it out, because a model agrees
    with any label that it has learnt. The edited table is DATA for the next `fit`. No photo is
    moved or changed.

    Args:
        model: A run folder or a model folder that `fit` wrote.
        data: More photos, with or without labels, to list beside those of the run.
        out: A new `.csv` file. A page of the photos to look at is written beside it, as `.html`.
        device: Where to compute for photos that the run has not seen; `auto` prefers a GPU.

    Returns:
        The table's path.
    """
    table = output_file(out, ".csv")
    if table.exists():
        raise InputError(f"{table} exists and may hold your corrections; choose another name")
    page = output_file(table.with_suffix(".html"), ".html", guard=page_guard)
    fitted = open_fitted(model)

    rows: dict[object, _Row] = {}
    for dataset in _sources(fitted, data):
        for row, digest in zip(
            _rows_of(dataset, fitted, table.parent, device), dataset.images.digests(), strict=True
        ):
            if digest not in rows or row.label is not None:  # the later source has the newer label
                rows[digest] = row
    kinds = [DOUBTFUL, UNLABELLED, None]
    ranked = sorted(rows.values(), key=lambda row: (kinds.index(row.reason), -(row.doubt or 0)))
    _write_table(table, ranked)
    _write_page(page, table, ranked)
    counts = [sum(row.reason == kind for row in ranked) for kind in (DOUBTFUL, UNLABELLED)]
    log.info("%d labels are in doubt, and %d photos have none. %s shows them", *counts, page)
    return table


def _sources(fitted: Fitted, data: PathLike | Dataset | None) -> list[Dataset]:
    """Return the run's own data, unless it has moved and `data` stands for it, and then `data`."""
    given = [] if data is None else [open_images(data, None)[0]]
    run_data = fitted.run.record.data if fitted.run else None
    if given and np.isin(fitted.held_out.digests, given[0].images.digests()).mean() > 0.5:
        return given
    if run_data is None:
        if given:
            return given
        raise InputError(f"{fitted.folder} is not the model of a run; name its photos as DATA")
    return [open_images(run_data, None)[0], *given]


def _rows_of(dataset: Dataset, fitted: Fitted, folder: Path, device: Device) -> list[_Row]:
    images = dataset.images
    probabilities = _probabilities(images, fitted, device)
    outputs = images.labels_in(fitted.classes)
    stated_splits = dataset.split_names() if len(dataset.splits) > 1 else [None] * len(images)
    rows = []
    for index, path in enumerate(_paths_from(folder, images)):
        label = images.classes[images.labels[index]] if images.labels[index] >= 0 else None
        chances = probabilities[index]
        proposed = probability = doubt = None
        if not np.isnan(chances).any() and (label is None or outputs[index] >= 0):
            proposed = fitted.classes[int(chances.argmax())]
            probability = round(float(chances.max()), 4)
            doubt = round(_doubt(chances, int(outputs[index])), 4)
        group = f"{dataset.name} {images.groups[index]}" if images.groups[index] >= 0 else None
        rows.append(
            _Row(
                images,
                index,
                path,
                label,
                proposed,
                probability,
                doubt,
                stated_splits[index],
                group,
            )
        )
    return rows


def _doubt(probabilities: Floats, label: int) -> float:
    if label < 0:
        second, first = np.sort(probabilities)[-2:]
        return float(1 - (first - second))
    # A rival's lead would rank lookalike classes first, whose labels are mostly right.
    return float(1 - probabilities[label])


def _probabilities(images: ImageSet, fitted: Fitted, device: Device) -> Floats:
    """Return (N, classes), with NaN for a trained image that no fold could hold out."""
    probabilities = np.full((len(images), len(fitted.classes)), np.nan)
    digests = images.digests()
    row_of = {digest: row for row, digest in enumerate(fitted.held_out.digests.tolist())}
    is_held_out = np.isin(digests, fitted.held_out.digests)
    stored_rows = [row_of[digest] for digest in digests[is_held_out].tolist()]
    probabilities[is_held_out] = fitted.held_out.probabilities[stored_rows]

    is_new = ~is_held_out & ~np.isin(digests, trained_on(fitted.folder))
    if is_new.any():
        extractor = load_extractor(fitted.folder, device=device)
        assert extractor.head is not None
        features = extract(extractor, images.subset(is_new), skip_unreadable=True)
        is_read = np.isin(images.rows, features.images.rows)
        probabilities[is_read] = extractor.head.probabilities(features.values)
    return probabilities


def _paths_from(folder: Path, images: ImageSet) -> list[str]:
    """Name each file from the table's folder, as a manifest does."""
    reader = images._reader
    if not isinstance(reader, FileReader):
        log.warning("The images lie inside shards, so the table cannot serve as DATA")
        return list(images.paths())
    start = folder.resolve()
    root = Path(reader.root).resolve()
    return [Path(os.path.relpath(root / path, start)).as_posix() for path in images.paths()]


def _write_table(table: Path, rows: list[_Row]) -> None:
    types = dict.fromkeys(("path", "label", "proposed", "reason"), "string")
    types |= {"probability": "double", "doubt": "double"}
    # What the source states must stay so in the next fit. A drawn split is kept by the run.
    for column in ("split", "group"):
        if any(getattr(row, column) for row in rows):
            types[column] = "string"
    with write_rows(table, types) as append:
        append(**{column: [getattr(row, column) for row in rows] for column in types})


def _write_page(page: Path, table: Path, rows: list[_Row]) -> None:
    sections = {}
    for kind in (DOUBTFUL, UNLABELLED):
        numbered = [(line, row) for line, row in enumerate(rows, 2) if row.reason == kind]
        shown = [
            {"line": line, "row": row, "picture": picture_of(row.images, row.index)}
            for line, row in numbered[:_MOST_PICTURES]
        ]
        sections[kind] = {"count": len(numbered), "shown": shown}
    text = render_page(
        "review.html",
        table=table.name,
        doubtful=sections[DOUBTFUL],
        unlabelled=sections[UNLABELLED],
    )
    write_text(page, text, page_guard)
