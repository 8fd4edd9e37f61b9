"""What a request must pass before its body is read, and the metrics of those that came."""

import secrets
import time
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunkhub_serve.options import ServeOptions
from trunkhub_serve.service.running import is_loopback

_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
_WORK_PATHS = ("/predict", "/search", "/v1/embeddings")


def error_response(status: int, message: str) -> JSONResponse:
    """Errors have OpenAI's shape, so that its clients show the message."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    return JSONResponse({"error": {"message": message, "type": kind}}, status, headers)


class RequestMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "trunkhub_requests", "Answered requests", ["path", "status"], registry=registry
        )
        self.seconds = Histogram(
            "trunkhub_request_seconds", "Time to answer", ["path"], registry=registry
        )
        self.in_progress = Gauge(
            "trunkhub_requests_in_progress", "Accepted requests", registry=registry
        )
        self.batch_size = Histogram(
            "trunkhub_batch_size",
            "Images in a batch",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )


class Admission:
    """ASGI middleware."""

    def __init__(
        self, app: ASGIApp, options: ServeOptions, key: str, local: bool, metrics: RequestMetrics
    ) -> None:
        self._app, self._key, self._local, self._metrics = app, key, local, metrics
        self._places = options["queue_size"]
        self._most_bytes = options["max_megabytes"] * 1e6
        self._too_large = 413, f"the request is larger than {options['max_megabytes']:g} MB"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, began, received = scope["path"], time.perf_counter(), 0
        route = path if path in (*_OPEN_PATHS, *_WORK_PATHS, "/metrics") else "other"

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self._most_bytes:
                raise HTTPException(*self._too_large)
            return message

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
            await send(message)

        if refusal := self._refusal(path, Headers(scope=scope)):
            return await error_response(*refusal)(scope, receive, send_counted)
        weight = int(path in _WORK_PATHS)  # health checks get through a full queue
        self._places -= weight
        self._metrics.in_progress.inc(weight)
        try:
            return await self._app(scope, receive_counted, send_counted)
        finally:
            self._places += weight
            self._metrics.in_progress.dec(weight)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        if self._local and not _names_loopback(headers.get("host", "")):
            return 403, "this service answers only as localhost"  # or a web page could rebind to it
        scheme, _, token = headers.get("authorization", "").partition(" ")
        has_key = scheme.lower() == "bearer" and secrets.compare_digest(
            token.encode("latin-1"), self._key.encode()
        )
        if self._key and not has_key and path not in _OPEN_PATHS:
            return 401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
        if int(headers.get("content-length", 0)) > self._most_bytes:
            return self._too_large
        if path in _WORK_PATHS and self._places < 1:
            return 429, "the service is busy; try again in a moment"
        return None


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
