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

from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from trunkhub.core.console import log, show_logs
from trunkhub.core.errors import InputError, LostRankError, TrunkhubError, describe_os_error
from trunkhub.core.hardware import usable_cores
from trunkhub.core.shutdown import time_to_save

# The agent passes these on to the processes, and waits for them to end.
_AGENT_SIGNALS = [
    name for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1") if hasattr(signal, name)
]


def launch(function: Callable[..., object], nproc: int, **arguments: Any) -> Any:
    """Call `function(**arguments)` on `nproc` new processes, each with torchrun's environment.

    The function must be importable, and its arguments and result JSON; the first process's result
    is returned. Unlike `multiprocessing`, this never imports the caller's script again. If one
    process fails, the others are stopped, and a `TrunkhubError` that it raised is raised here.
    """
    with tempfile.TemporaryDirectory(prefix="trunkhub-") as scratch:
        job = {
            "module": function.__module__,
            "function": function.__name__,
            "arguments": arguments,
            "parent": os.getpid(),
            "path": sys.path,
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
            signals_to_handle=",".join(_AGENT_SIGNALS),
            logs_specs=DefaultLogsSpecs(log_dir=scratch),
        )
        try:
            with _agent_settings(nproc), time_to_save():
                elastic_launch(config, sys.executable)("-P", "-m", __name__, scratch)
        except ChildFailedError as error:
            raise _reported_error(Path(scratch)) or _crash_error(Path(scratch), error) from None
        except SignalException as error:
            raise _reported_error(Path(scratch)) or KeyboardInterrupt from error
        return json.loads(Path(scratch, "result.json").read_text(encoding="utf-8"))


@contextmanager
def _agent_settings(nproc: int) -> Iterator[None]:
    """Set what the processes inherit, and afterwards undo that and the agent's signal handlers."""
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // nproc))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"  # the host's name need not resolve
    added = {key: value for key, value in defaults.items() if key not in os.environ}

    numbers = [getattr(signal, name) for name in _AGENT_SIGNALS]
    handlers = {number: signal.getsignal(number) for number in numbers}

    agent = "torch.distributed.elastic"  # it gives each of its loggers a level
    names = [agent, *(name for name in logging.root.manager.loggerDict if name.startswith(agent))]
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)

    os.environ.update(added)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        for key in added:
            del os.environ[key]
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _reported_error(scratch: Path) -> TrunkhubError | None:
    """Return an error that one of the processes wrote down before it ended, if any did."""
    for report in sorted(scratch.glob("error-*.json")):
        fault = json.loads(report.read_text(encoding="utf-8"))
        error_type = InputError if fault["input"] else TrunkhubError
        return error_type(fault["message"])
    return None


def _crash_error(scratch: Path, error: ChildFailedError) -> TrunkhubError:
    """Name the process that failed first, passing over those that only lost contact with it."""
    culprits = [rank for rank in error.failures if not (scratch / f"lost-{rank}").exists()]
    # The agent stops the survivors with SIGTERM, so any other ending came first.
    rank = min(
        culprits or error.failures, key=lambda r: error.failures[r].exitcode == -signal.SIGTERM
    )
    failure = error.failures[rank]
    ending = failure.signal_name() if failure.exitcode < 0 else f"exit code {failure.exitcode}"
    return TrunkhubError(f"process {rank} ended with {ending}, so the others were stopped")


def _exit_with_parent(parent: int) -> None:
    """End this process if the launcher is killed: it is in a session of its own."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _run_worker(scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_text(encoding="utf-8"))
    rank = int(os.environ["RANK"])
    threading.Thread(target=_exit_with_parent, args=(job["parent"],), daemon=True).start()
    show_logs(job["log_level"])
    sys.path[:] = job["path"]
    try:
        function = getattr(importlib.import_module(job["module"]), job["function"])
        result = function(**job["arguments"])
    except LostRankError:
        (scratch / f"lost-{rank}").touch()
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)
    except (TrunkhubError, OSError) as error:
        message = describe_os_error(error) if isinstance(error, OSError) else str(error)
        fault = {"input": isinstance(error, InputError), "message": message}
        tmp = scratch / f"tmp-{rank}"
        tmp.write_text(json.dumps(fault), encoding="utf-8")
        tmp.replace(scratch / f"error-{rank}.json")
        sys.exit(1)
    if rank == 0:
        (scratch / "result.json").write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    _run_worker(Path(sys.argv[1]))
