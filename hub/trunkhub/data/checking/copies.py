"""Finding images that are the same, or the same but for size and compression."""

import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_SIDE = 16
SIGNATURE = np.dtype([("digest", "S16"), ("grey", np.uint8, (_SIDE, _SIDE)), ("colour", "u1", 3)])
"""A hash of an image's pixels, its grey thumbnail and its mean colour."""

_NEIGHBOURS = 32
_HASH_BITS_APART = 8
_COLOUR_LEVELS_APART = 3
_DIFFERENCE_OVER_CONTRAST = 0.04


def signature(image: Image.Image) -> tuple[bytes, NDArray[np.uint8], NDArray[np.uint8]]:
    digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()[:16]
    thumbnail = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    colour = np.asarray(thumbnail).mean(axis=(0, 1)).round().astype(np.uint8)
    return digest, np.asarray(thumbnail.convert("L")), colour


def find_copies(signatures: NDArray[np.void]) -> list[NDArray[np.int64]]:
    """Return the indices of each set of two or more copies."""
    if not len(signatures):
        return []

    # Identical images are compared only once. Copies are the connected components of the graph of
    # similar pairs.
    _, firsts, unique_index = np.unique(
        signatures["digest"], return_index=True, return_inverse=True
    )
    pairs = np.concatenate(
        [np.empty((2, 0), np.int64), *_similar_pairs(signatures[firsts])], axis=1
    )
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(firsts),) * 2)
    component = connected_components(graph, directed=False)[1][unique_index]

    copied = np.flatnonzero(np.bincount(component)[component] > 1)
    order = copied[np.argsort(component[copied], kind="stable")]
    parts = np.split(order, np.flatnonzero(np.diff(component[order])) + 1) if len(order) else []
    return sorted(parts, key=lambda members: members[0])


def _similar_pairs(signatures: NDArray[np.void]) -> Iterator[NDArray[np.int64]]:
    """Yield (2, N) pairs of indices. Sorting by rotations of a hash avoids comparing all pairs."""
    parts = np.array_split(signatures["grey"], len(signatures) // 10_000 + 1)
    hashes = np.concatenate([_perceptual_hashes(part) for part in parts])
    # Hashes that differ in a leading bit sort far apart, so each quarter of the bits leads once.
    for _ in range(4):
        hashes = (hashes << np.uint64(16)) | (hashes >> np.uint64(48))
        order = np.argsort(hashes, kind="stable")
        ranked = hashes[order]
        for gap in range(1, min(_NEIGHBOURS + 1, len(order))):
            near = np.bitwise_count(ranked[:-gap] ^ ranked[gap:]) <= _HASH_BITS_APART
            pairs = np.stack([order[:-gap][near], order[gap:][near]])
            for part in np.array_split(pairs, pairs.shape[1] // 10_000 + 1, axis=1):
                yield part[:, _look_the_same(signatures[part[0]], signatures[part[1]])]


def _perceptual_hashes(grey: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Take a bit from each of the 64 lowest spatial frequencies."""
    coefficients = dctn(grey.astype(np.float32), axes=(1, 2))[:, :8, :8].reshape(-1, 64)
    bits = coefficients > np.median(coefficients, axis=1, keepdims=True)
    return np.packbits(bits, axis=1).view(np.uint64)[:, 0]


def _look_the_same(one: NDArray[np.void], other: NDArray[np.void]) -> NDArray[np.bool_]:
    grey = one["grey"].astype(np.float32)
    difference = np.sqrt(np.square(grey - other["grey"]).mean(axis=(1, 2)))
    tint = np.abs(one["colour"].astype(np.int16) - other["colour"]).max(axis=1)
    contrast = grey.std(axis=(1, 2))
    return (difference < _DIFFERENCE_OVER_CONTRAST * contrast) & (tint <= _COLOUR_LEVELS_APART)
