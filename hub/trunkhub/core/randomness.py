"""Random numbers as a pure function of (seed, epoch, sample), computed for a batch at once.

No generator state exists, so nothing depends on workers or ranks and nothing needs saving.
"""

import copy
import functools
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment: 2**64 over the golden ratio.


def random_bits(stream: str, *keys: ArrayLike) -> NDArray[np.uint64]:
    """Hash a stream's name and non-negative integer keys, which broadcast, to 64 bits each."""
    state = np.array([zlib.crc32(stream.encode())], np.uint64)
    for key in keys:
        state = _mix(_mix(state + _GOLDEN) ^ np.asarray(key).astype(np.uint64))
    return state


def random_seed(stream: str, *keys: int) -> int:
    """Derive a seed for another library's generator."""
    return int(random_bits(stream, *keys)[0] >> np.uint64(1))


class Draws:
    """Independent uniform numbers for each sample of a batch."""

    def __init__(self, seed: int, epoch: int, view: int, samples: ArrayLike) -> None:
        self._keys = random_bits("sample", seed, epoch, view, samples)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, chosen: NDArray[np.integer]) -> "Draws":
        """Return the draws of some of the samples."""
        part = copy.copy(self)
        part._keys = self._keys[chosen]
        return part

    def uniform(
        self, stream: str, low: float = 0.0, high: float = 1.0, *, count: int = 1
    ) -> NDArray[np.float64]:
        """Draw from [low, high): shape (N,), or (N, count) for several."""
        bits = _mix(self._keys[:, None] ^ _stream_keys(stream, count))
        # The top 53 bits fill a float64's mantissa, which gives a uniform number in [0, 1).
        values = low + (high - low) * (bits >> np.uint64(11)) * 2.0**-53
        return values if count != 1 else values[:, 0]

    def chance(self, stream: str, probability: float) -> NDArray[np.bool_]:
        return self.uniform(stream) < probability

    def rows(self, stream: str, probability: float) -> list[int]:
        """Return the rows of the batch that are sampled, each with the given probability."""
        return np.flatnonzero(self.chance(stream, probability)).tolist() if probability else []

    def seeds(self, stream: str) -> list[int]:
        """Derive a seed for another library's generator for each sample."""
        return _mix(self._keys ^ _stream_keys(stream, 1)).tolist()


@functools.cache
def _stream_keys(stream: str, count: int) -> NDArray[np.uint64]:
    return random_bits(stream, np.arange(count))


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
