"""Runs one function on several processes of this machine under torchrun's agent."""

import importlib
import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.distributed.elastic.multiprocessing import ChildFailedError, SignalException
from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from trunkhub.console import log, show_logs
from trunkhub.errors import InputError, TrunkhubError
from trunkhub.hardware import usable_cores

_AGENT_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


def launch(function: Callable[..., object], nproc: int, **arguments: Any) -> None:
    """Call `function(**arguments)` on `nproc` new processes, each with torchrun's environment.

    The function must be importable and the arguments JSON. Unlike `multiprocessing`, this never
    imports the caller's script again. If one process fails, the others are stopped, and a
    `TrunkhubError` that it raised is raised here.
    """
    with tempfile.TemporaryDirectory(prefix="trunkhub-") as scratch:
        job = {
            "module": function.__module__,
            "function": function.__name__,
            "arguments": arguments,
            "parent": os.getpid(),
            "log_level": log.getEffectiveLevel(),
        }
        Path(scratch, "job.json").write_text(json.dumps(job), encoding="utf-8")
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=nproc,
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(log_dir=scratch),
        )
        try:
            with _agent_settings(nproc):
                elastic_launch(config, sys.executable)("-m", __name__, scratch)
        except ChildFailedError as error:
            raise _cause(Path(scratch), error) from None
        except SignalException as error:
            raise KeyboardInterrupt from error


@contextmanager
def _agent_settings(nproc: int) -> Iterator[None]:
    """Set what the processes inherit, and afterwards undo that and the agent's signal handlers."""
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // nproc))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"  # the host's name need not resolve
    added = {key: value for key, value in defaults.items() if key not in os.environ}
    numbers = [getattr(signal, name) for name in _AGENT_SIGNALS if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers}
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    for name in logging.root.manager.loggerDict:  # the agent gives each of its loggers a level
        if name.startswith("torch.distributed.elastic."):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    os.environ.update(added)
    try:
        yield
    finally:
        for key in added:
            del os.environ[key]
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _cause(scratch: Path, error: ChildFailedError) -> TrunkhubError:
    for report in sorted(scratch.glob("error-*.json")):
        fault = json.loads(report.read_text(encoding="utf-8"))
        return (InputError if fault["input"] else TrunkhubError)(fault["message"])
    rank, failure = error.get_first_failure()
    ending = failure.signal_name() if failure.exitcode < 0 else f"exit code {failure.exitcode}"
    return TrunkhubError(f"process {rank} ended with {ending}, so the others were stopped")


def _follow(parent: int) -> None:
    """End this process if the launcher is killed: it is in a session of its own."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _work(scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_text(encoding="utf-8"))
    rank = int(os.environ["RANK"])
    threading.Thread(target=_follow, args=(job["parent"],), daemon=True).start()
    show_logs(job["log_level"])
    try:
        getattr(importlib.import_module(job["module"]), job["function"])(**job["arguments"])
    except TrunkhubError as error:
        fault = {"input": isinstance(error, InputError), "message": str(error)}
        draft = scratch / f"draft-{rank}"
        draft.write_text(json.dumps(fault), encoding="utf-8")
        draft.replace(scratch / f"error-{rank}.json")
        sys.exit(1)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
