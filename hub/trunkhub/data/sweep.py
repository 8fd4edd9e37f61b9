"""Visiting every image of a set in order, on all cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trunkhub.console import progress
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.hardware import usable_cores

T = TypeVar("T")

_TASK = 32  # images; one task for each would cost more than decoding a small image


def sweep(
    images: ImageSet, visit: Callable[[int], T], title: str
) -> Iterator[tuple[int, T | UnreadableImageError]]:
    """Yield each index with what `visit` returns for it, or the error if it is unreadable."""

    def task(start: int) -> list[tuple[int, T | UnreadableImageError]]:
        results: list[tuple[int, T | UnreadableImageError]] = []
        for index in range(start, min(start + _TASK, len(images))):
            try:
                results.append((index, visit(index)))
            except UnreadableImageError as error:
                results.append((index, UnreadableImageError(str(error))))  # frees the traceback
        return results

    threads, starts = min(usable_cores(), 16), range(0, len(images), _TASK)
    with ThreadPoolExecutor(threads) as pool, progress(title, len(images)) as advance:
        for first in range(0, len(starts), 4 * threads):
            for results in pool.map(task, starts[first : first + 4 * threads]):
                yield from results
                advance(len(results))
