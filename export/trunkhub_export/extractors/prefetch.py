"""Decoding ahead of inference, on threads: Pillow and both runtimes release the GIL."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from trunkhub.console import log
from trunkhub.data.images import UnreadableImageError
from trunkhub.hardware import usable_cores

T = TypeVar("T")

_IMAGES_PER_TASK = 8  # enough that small images are not outweighed by their futures
_MOST_THREADS = 16  # beyond this they queue for the GIL


def prefetch(
    prepare: Callable[[int], T], count: int, batch_size: int, skip_unreadable: bool
) -> Generator[tuple[list[int], list[T]], None, None]:
    """Yield batches of indices below `count` with what `prepare` made of them, in order.

    One batch is prepared ahead, or as many as keep the threads busy, so memory stays constant.
    """
    threads = min(usable_cores(), _MOST_THREADS)
    ahead = max(1, threads * _IMAGES_PER_TASK // batch_size)
    pending: deque[list[Future[dict[int, T]]]] = deque()
    starts = iter(range(0, count, batch_size))

    def work(indices: range) -> dict[int, T]:
        prepared = {}
        for index in indices:
            try:
                prepared[index] = prepare(index)
            except UnreadableImageError as error:
                if not skip_unreadable:
                    raise
                log.warning("%s; skipped", error)
        return prepared

    def submit_next() -> None:
        if (start := next(starts, None)) is not None:
            batch = range(start, min(start + batch_size, count))
            firsts = range(0, len(batch), _IMAGES_PER_TASK)
            pending.append([pool.submit(work, batch[i : i + _IMAGES_PER_TASK]) for i in firsts])

    pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    try:
        for _ in range(ahead):
            submit_next()
        while pending:
            ready = {i: item for task in pending.popleft() for i, item in task.result().items()}
            submit_next()
            if ready:
                yield list(ready), list(ready.values())
    finally:
        pool.shutdown(cancel_futures=True)
