"""What a request must pass before a route sees it, and the counting of every answer.

A request takes a place in the queue only once its whole body is here, so a slow client holds
nothing but the bytes that it has sent.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunkhub_serve.options import ServeOptions
from trunkhub_serve.service.access import OPEN_PATHS, check_key, check_local
from trunkhub_serve.service.batching import MOST_IMAGES
from trunkhub_serve.service.errors import error_response
from trunkhub_serve.service.metrics import Metrics

_EMBEDDINGS = "/v1/embeddings"
_WORK_PATHS = ("/predict", "/search", _EMBEDDINGS)
_COUNTED_PATHS = (*OPEN_PATHS, *_WORK_PATHS, "/model", "/v1/models", "/metrics")
_MOST_JSON_MARKS = 8 * MOST_IMAGES  # an image needs two commas
_SECONDS_TO_DISCARD = 10  # the rest of a body that was refused
_BUSY = "the service is busy; try again in a moment"


class RequestQueue:
    """Counts the requests that await their answers, and the bytes of all bodies in memory."""

    def __init__(self, options: ServeOptions, metrics: Metrics) -> None:
        self._free_places = options["queue_size"]
        self._largest_body = options["max_megabytes"] * 1e6
        self._free_bytes = options["queue_size"] * self._largest_body
        self._seconds = options["client_timeout"]
        self._metrics = metrics

    @property
    def is_full(self) -> bool:
        return self._free_places < 1

    @asynccontextmanager
    async def whole_body(self, request: Request) -> AsyncIterator[deque[bytes]]:
        """Receive a body in chunks, whose bytes count as held until the block ends."""
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.is_full:
            raise HTTPException(429, _BUSY)
        chunks: deque[bytes] = deque()
        size = 0
        try:
            with self._metrics.uploading.track_inprogress():
                async with self._deadline():
                    async for chunk in request.stream():
                        size += len(chunk)
                        self._free_bytes -= len(chunk)
                        self._check_size(size)
                        if self._free_bytes < 0:
                            raise HTTPException(429, _BUSY)
                        chunks.append(chunk)
            yield chunks
        finally:
            self._free_bytes += size
            chunks.clear()  # an exception's traceback would keep them

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.is_full:
            raise HTTPException(429, _BUSY)
        self._free_places -= 1
        try:
            with self._metrics.in_progress.track_inprogress():
                yield
        finally:
            self._free_places += 1

    def _check_size(self, size: int) -> None:
        if size > self._largest_body:
            raise HTTPException(413, f"the request is larger than {self._largest_body / 1e6:g} MB")

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._seconds):
                yield
        except TimeoutError:
            message = f"the request's body did not arrive within {self._seconds:g} seconds"
            raise HTTPException(408, message) from None


class Admission:
    """ASGI middleware."""

    def __init__(
        self, app: ASGIApp, queue: RequestQueue, metrics: Metrics, key: str, local: bool
    ) -> None:
        self._app = app
        self._queue = queue
        self._metrics = metrics
        self._key = key
        self._local = local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route = scope["path"] if scope["path"] in _COUNTED_PATHS else "other"
        began = time.perf_counter()
        is_sending = True

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
            await send(message)

        async def receive_watched() -> Message:
            nonlocal is_sending
            message = await receive()
            is_sending = message.get("more_body", False)
            return message

        try:
            await self._admit(scope, receive_watched, send_counted)
            return
        except ClientDisconnect:
            return
        except Exception as error:  # every failure is answered as JSON, and counted
            response = error_response(error)

        start = {"status": response.status_code, "headers": response.raw_headers}
        await send_counted({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        # Closing on a client that still sends would reset it, and nginx would answer 502 instead.
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_DISCARD):
                while is_sending and response.status_code != 408:
                    await receive_watched()
        await send({"type": "http.response.body"})

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._key:
            check_key(scope, self._key)
        elif self._local:
            check_local(scope)
        if scope["path"] not in _WORK_PATHS or scope["method"] != "POST":
            await self._app(scope, receive, send)  # so health checks get through a full queue
            return

        async with self._queue.whole_body(Request(scope, receive)) as chunks:
            if scope["path"] == _EMBEDDINGS:
                _check_json_is_small(chunks)
            else:
                _check_is_multipart(Headers(scope=scope))

            async def receive_again() -> Message:
                if not chunks:
                    return await receive()
                return {"type": "http.request", "body": chunks.popleft(), "more_body": bool(chunks)}

            with self._queue.place():
                await self._app(scope, receive_again, send)


def _check_json_is_small(chunks: deque[bytes]) -> None:
    """Count the values before any is parsed, as each costs far more memory than its text."""
    marks = sum(chunk.count(mark) for chunk in chunks for mark in (b",", b"[", b"{"))
    if marks > _MOST_JSON_MARKS:
        raise HTTPException(413, f"send 1 to {MOST_IMAGES} images in a request, as data URIs")


def _check_is_multipart(headers: Headers) -> None:
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(422, "send the images as multipart/form-data, in fields named 'file'")
