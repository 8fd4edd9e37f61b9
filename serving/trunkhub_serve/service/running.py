"""`serve`: check the options, bind the address, and run until a signal comes."""

import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Unpack

from trunkhub.core.console import log, logs_shown
from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike
from trunkhub.core.keywords import with_defaults
from trunkhub_serve.options import KEY_VARIABLE, ServeOptions
from trunkhub_serve.predictor import load_source
from trunkhub_serve.service.addresses import is_loopback, listen

_EXTRA = ("fastapi", "fastapi_offline", "uvicorn", "prometheus_client", "python_multipart")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+")


@logs_shown()
def serve(model: PathLike, **options: Unpack[ServeOptions]) -> None:
    """Answer HTTP requests for predictions, matches and embeddings, until SIGTERM or Ctrl-C.

    Args:
        model: Any MODEL, or a gallery.
        **options: The address, the limits and other `ServeOptions`.
    """
    options = with_defaults(ServeOptions, options)
    if not all(map(find_spec, _EXTRA)):
        raise InputError("serving needs an extra: pip install 'trunkhub[serve]'")
    import uvicorn

    from trunkhub_serve.service.app import create_app
    from trunkhub_serve.service.connections import impatient_protocol

    host = options["host"]
    key = os.environ.get(KEY_VARIABLE, "").strip()
    _check_options(options, key)
    app = create_app(load_source(model, options["device"]), options, key, local=is_loopback(host))
    protocol = impatient_protocol(options["client_timeout"])
    with listen(host, options["port"]) as listener, _ending_quietly():
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving on http://%s:%d", shown, listener.getsockname()[1])
        config = uvicorn.Config(app, http=protocol, ws="none", log_level="warning")
        uvicorn.Server(config).run([listener])


def _check_options(options: ServeOptions, key: str) -> None:
    for name in ("queue_size", "max_megabytes", "max_megapixels", "client_timeout"):
        if not 0 < options[name] < float("inf"):
            raise InputError(f"{as_option(name)} must be above 0, not {options[name]}")
    host = options["host"]
    if not key and not is_loopback(host):
        raise InputError(
            f"{as_option('host', host)} lets other machines in; set {KEY_VARIABLE} to a secret"
        )
    if isinstance(options["cors_origins"], str):
        raise InputError("cors_origins is a list of origins, not one string")
    for origin in options["cors_origins"] or ():
        if origin == "*" and not key:
            raise InputError(
                f"the CORS origin '*' lets every site in; set {KEY_VARIABLE} to a secret"
            )
        if origin != "*" and not _ORIGIN.fullmatch(origin):
            raise InputError(
                f"{origin} is no origin for CORS; give a scheme, a host and perhaps a port, "
                "in lower case and with no path, as in https://shop.example"
            )


@contextmanager
def _ending_quietly() -> Iterator[None]:
    """uvicorn finishes its requests on a signal, then raises it again. That is no failure."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    earlier_handlers = {}
    for number in numbers:
        earlier_handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
