"""A shutdown timeout for torchrun's agent that holds on any version of torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from signal import Signals

from torch.distributed.elastic.multiprocessing.api import PContext


@contextmanager
def time_to_save() -> Iterator[None]:
    """Let signalled ranks live for `TORCH_ELASTIC_SHUTDOWN_TIMEOUT` seconds, by default 120.

    torch 2.11 ignores that variable, and kills them after 30.
    """
    close = PContext.close
    seconds = int(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 120))

    def close_patiently(
        self: PContext, death_sig: Signals | None = None, timeout: int = 30
    ) -> None:
        close(self, death_sig, seconds if death_sig else timeout)  # no signal: a rank has died

    PContext.close = close_patiently  # type: ignore[method-assign]
    try:
        yield
    finally:
        PContext.close = close  # type: ignore[method-assign]
