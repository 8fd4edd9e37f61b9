"""How each failure is told to a client. Paths of this machine go to the log alone."""

import traceback

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub_serve.gallery.store import UnusableGalleryError

GALLERY_UNUSABLE = "the gallery is being replaced, or is damaged; try again in a moment"

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def error_response(error: Exception) -> JSONResponse:
    """Errors have OpenAI's shape, so that its clients show the message."""
    status, message = _explain(error)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return JSONResponse({"error": {"message": message, "type": kind}}, status, _HEADERS.get(status))


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        cause = "there is no such parameter" if fault["type"] == "extra_forbidden" else fault["msg"]
        return 422, f"{place}: {cause}"
    if isinstance(error, UnusableGalleryError):
        log.warning("%s", error)
        return 503, GALLERY_UNUSABLE
    if isinstance(error, InputError):
        return 400, str(error)
    log.error("A request failed:\n%s", "".join(traceback.format_exception(error)))
    return 500, f"the service failed with {type(error).__name__}; its log has the cause"
