"""Working ahead on other threads, in order and in constant memory."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(
    work: Callable[[range], dict[int, T]], count: int, batch_size: int, task_size: int, threads: int
) -> Generator[dict[int, T], None, None]:
    """Yield, in order, what `work` makes of each batch of the indices below `count`.

    `work` gets `task_size` indices at a time and may leave some out. Threads are enough for this,
    because Pillow and the runtimes release the GIL.
    """
    batch_starts = iter(range(0, count, batch_size))
    pending: deque[list[Future[dict[int, T]]]] = deque()  # the tasks of each batch
    pool = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")

    def submit_next_batch() -> None:
        start = next(batch_starts, None)
        if start is None:
            return
        batch = range(start, min(start + batch_size, count))
        offsets = range(0, len(batch), task_size)
        pending.append([pool.submit(work, batch[at : at + task_size]) for at in offsets])

    # One batch is prepared ahead, or as many as it takes to keep all threads busy.
    batches_ahead = max(1, threads * min(task_size, batch_size) // batch_size)
    try:
        for _ in range(batches_ahead):
            submit_next_batch()
        while pending:
            submit_next_batch()
            results: dict[int, T] = {}
            for task in pending.popleft():
                results.update(task.result())
            if results:
                yield results
    finally:
        pool.shutdown(cancel_futures=True)
