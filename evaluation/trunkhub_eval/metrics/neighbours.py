"""The k-NN vote and retrieval by cosine similarity, in blocks of bounded size."""

from dataclasses import dataclass

import numpy as np

from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize
from trunkhub_export.running.similarity import nearest

TEMPERATURE = 0.07
_GALLERY_BLOCK = 8192
_SIMILARITIES_HELD = 2**26


def vote(similarities: Floats, labels: Ints, num_classes: int) -> Floats:
    """Add up neighbours' votes, each weighing exp(similarity / 0.07). Return their logarithms."""
    votes = np.zeros((len(labels), num_classes))
    weights = np.exp(similarities.astype(np.float64) / TEMPERATURE)
    np.add.at(votes, (np.arange(len(labels))[:, None], labels), weights)
    with np.errstate(divide="ignore"):
        return np.log(votes)


def knn_top1(
    gallery: Floats, gallery_labels: Ints, queries: Floats, query_labels: Ints, *, k: int = 20
) -> float:
    """Top-1 accuracy, in percent, of the weighted vote of the `k` nearest neighbours."""
    similarities, rows = nearest(gallery, queries, k)
    votes = vote(similarities, gallery_labels[rows], int(gallery_labels.max()) + 1)
    return 100 * float((votes.argmax(axis=1) == query_labels).mean())


@dataclass(frozen=True)
class Rankings:
    """How the gallery ranks for each query that has a match in it."""

    queries: Ints
    first_match: Ints
    """How many images of other classes are at least as similar as the best match."""
    average_precision: Floats


def rank_gallery(
    gallery: Floats,
    gallery_labels: Ints,
    queries: Floats,
    query_labels: Ints,
    *,
    leave_one_out: bool = False,
) -> Rankings:
    """Rank the whole gallery for each query. With `leave_one_out`, query i is gallery row i."""
    members = {label: np.flatnonzero(gallery_labels == label) for label in np.unique(query_labels)}
    lengths = np.concatenate(
        [np.linalg.norm(gallery[part], axis=1) for part in blocks(len(gallery), _GALLERY_BLOCK)]
    )
    lengths[lengths == 0] = 1

    rankings = []
    for query_rows in blocks(len(queries), _SIMILARITIES_HELD // len(gallery)):
        block = l2_normalize(np.asarray(queries[query_rows], np.float32)) @ gallery.T
        block /= lengths
        for query, similarities in enumerate(block, query_rows.start):
            matches = members[query_labels[query]]
            if leave_one_out:
                matches = matches[matches != query]
                similarities[query] = -np.inf
            if len(matches):
                rankings.append((query, *_rank_matches(similarities, matches)))
    table = np.array(rankings).reshape(-1, 3)
    return Rankings(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2])


def _rank_matches(similarities: Floats, matches: Ints) -> tuple[int, float]:
    """Equally similar images are retrieved together, so the gallery's order cannot flatter."""
    of_matches = np.sort(similarities[matches])
    similarities.sort()

    # For each match, count the images and the matches that are at least as similar. Their ratio is
    # the precision at that match, and the last one is the best match.
    retrieved = len(similarities) - np.searchsorted(similarities, of_matches)
    relevant = len(of_matches) - np.searchsorted(of_matches, of_matches)
    return int(retrieved[-1] - relevant[-1]), float((relevant / retrieved).mean())
