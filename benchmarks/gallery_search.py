"""The time of an exact search in a gallery of random vectors."""

from functools import partial
from pathlib import Path

import faiss
import numpy as np

from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub_export.arrays import Floats, l2_normalize
from trunkhub_serve import Gallery
from trunkhub_serve.gallery import store

PEER = "faiss's flat index."
TARGET = "The same neighbours, in at most 1.5 times faiss's time."

_WIDTH = 384


def insert(folder: Path, vectors: Floats, first_row: int) -> None:
    """Add images whose paths are their row numbers."""
    rows = (
        (row.to_bytes(16), row, vector.tobytes()) for row, vector in enumerate(vectors, first_row)
    )
    with store.Store(folder).write() as database:
        database.executemany("INSERT INTO images VALUES (NULL, ?, '', ?, NULL, ?, NULL)", rows)
        database.execute("INSERT OR IGNORE INTO thumbnails SELECT hash, x'', NULL FROM images")


def measure(report: Report, vectors: int = 1_000_000, rounds: int = 5) -> None:
    rng = np.random.default_rng(0)

    def random_vectors(count: int) -> Floats:
        return l2_normalize(rng.standard_normal((count, _WIDTH), np.float32))

    store.create(report.scratch, dimensions=_WIDTH)
    gallery = Gallery(report.scratch)
    index = faiss.IndexFlatIP(_WIDTH)
    for size in (vectors // 10, vectors):
        added = random_vectors(size - index.ntotal)
        insert(report.scratch, added, index.ntotal)
        index.add(added)
        for count in (1, 32):
            queries = random_vectors(count)
            jobs = {
                "ours": partial(gallery.search_embeddings, queries, [None] * count, top=10),
                "faiss": partial(index.search, queries, 10),
            }
            found = [[int(match.path) for match in result.matches] for result in jobs["ours"]()]
            _, expected = jobs["faiss"]()
            seconds = race(jobs, rounds, pause=0.1)
            report.add(
                {
                    "Vectors": size,
                    "Queries": count,
                    "trunkhub, ms": 1000 * seconds["ours"],
                    "faiss, ms": 1000 * seconds["faiss"],
                }
            )
            case = f"{count} queries in {size}"
            report.check(f"{case}: neighbours", found == expected.tolist())
            report.check(f"{case}: time", seconds["ours"] <= 1.5 * seconds["faiss"])
