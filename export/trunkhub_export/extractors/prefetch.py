"""Working ahead of a stream's reader, on threads: Pillow and both runtimes release the GIL."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(
    work: Callable[[range], dict[int, T]], count: int, batch_size: int, task_size: int, threads: int
) -> Generator[dict[int, T], None, None]:
    """Yield, in order, what `work` makes of each batch of the indices below `count`.

    `work` gets `task_size` indices at a time and may leave some out. One batch is prepared ahead,
    or as many as keep the threads busy, so memory stays constant.
    """
    pending: deque[list[Future[dict[int, T]]]] = deque()
    starts = iter(range(0, count, batch_size))
    pool = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")

    def submit_next() -> None:
        if (start := next(starts, None)) is not None:
            batch = range(start, min(start + batch_size, count))
            firsts = range(0, len(batch), task_size)
            pending.append([pool.submit(work, batch[i : i + task_size]) for i in firsts])

    try:
        for _ in range(max(1, threads * min(task_size, batch_size) // batch_size)):
            submit_next()
        while pending:
            submit_next()
            if ready := {
                i: item for task in pending.popleft() for i, item in task.result().items()
            }:
                yield ready
    finally:
        pool.shutdown(cancel_futures=True)
