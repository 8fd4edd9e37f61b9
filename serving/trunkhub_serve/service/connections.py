"""Dropping connections whose clients have gone silent, which uvicorn would keep for ever."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

_SECONDS_IN_A_SHUTDOWN = 3.0


def impatient_protocol(seconds: float) -> type[asyncio.Protocol]:
    """Return an HTTP protocol that waits so long for headers, or for an answer to be read.

    A body that stalls is left to `Admission`, which can still answer it, except in a shutdown.
    """

    class ImpatientProtocol(H11Protocol):
        _timer: asyncio.TimerHandle | None = None
        _is_stopping = False

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._restart_timer()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._restart_timer()

        def shutdown(self) -> None:
            super().shutdown()
            self._is_stopping = True
            self._restart_timer()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            if self._timer:
                self._timer.cancel()

        def _restart_timer(self) -> None:
            if self._timer:
                self._timer.cancel()
            patience = _SECONDS_IN_A_SHUTDOWN if self._is_stopping else seconds
            self._timer = self.loop.call_later(patience, self._drop_if_waiting)

        def _drop_if_waiting(self) -> None:
            has_request = self.cycle is not None and not self.cycle.response_complete
            has_unread_answer = self.transport.get_write_buffer_size() > 0
            is_too_late = has_request and self.cycle.more_body and self._is_stopping
            if has_request and not has_unread_answer and not is_too_late:
                self._restart_timer()
            else:
                self.transport.abort()  # close() would wait for the client to read

    return ImpatientProtocol
