"""How many planted wrong labels `review` puts at the top of its table.

5% of the training labels are changed at random, and as many rows are read. cleanlab takes part if
it is installed. It is no dependency of trunkhub, whose licence its own may not suit.
"""

import csv
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from benchmarks.common.fitting import fit_without_export
from benchmarks.common.inputs import write_class_folders
from benchmarks.common.report import Report
from trunkhub import ImageSet, open_data
from trunkhub.formats.held_out import HeldOut, read_held_out
from trunkhub_train import review
from trunkhub_train.options import DEFAULT_INIT

PEER = "cleanlab's label quality scores, from the same held-out probabilities."
TARGET = "80% of the planted labels are among as many rows at the top."


def with_wrong_labels(images: ImageSet) -> tuple[ImageSet, np.ndarray]:
    """Return the images with 5% of their labels changed, and the rows of those."""
    rng = np.random.default_rng(0)
    rows = rng.choice(len(images), round(0.05 * len(images)), replace=False)
    labels = images.labels.copy()
    shifts = rng.integers(1, len(images.classes), len(rows))
    labels[rows] = (labels[rows] + shifts) % len(images.classes)
    return replace(images, labels=labels), rows


def ranked_by_cleanlab(held_out: HeldOut) -> np.ndarray:
    from cleanlab.rank import get_label_quality_scores

    quality = get_label_quality_scores(held_out.labels, held_out.probabilities)
    return held_out.digests[np.argsort(quality)]


def measure(report: Report, data: list[str], init: str = DEFAULT_INIT) -> None:
    for source in map(open_data, data):
        folder = report.scratch / source.name
        images, wrong_rows = with_wrong_labels(source.split("train"))
        planted = images.digests()[wrong_rows]
        photos = write_class_folders(images, folder / "photos")
        result = fit_without_export(photos, folder / "run", init=init, time=0)

        (folder / "review.csv").unlink(missing_ok=True)
        with review(result, out=folder / "review.csv").open(encoding="utf-8-sig") as table:
            paths = [row["path"] for row in csv.DictReader(table)]
        files = open_data(f"{photos}::test_size=0").images
        digest_of = {
            f"photos/{path}": digest
            for path, digest in zip(files.paths(), files.digests(), strict=True)
        }
        rankings = {"`review`, %": [digest_of[path] for path in paths]}
        if find_spec("cleanlab"):
            rankings["cleanlab, %"] = ranked_by_cleanlab(read_held_out(result.model, source.name))

        found = {
            name: 100 * np.isin(planted, ranking[: len(planted)]).mean()
            for name, ranking in rankings.items()
        }
        report.add({"Data": source.name, "Planted": len(planted), **found})
        report.check(source.name, found["`review`, %"] >= 80)
