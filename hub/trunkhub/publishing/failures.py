"""Which failures of the Hub's client are worth another try, and what to say about the rest."""

import json
from collections.abc import Iterator

from huggingface_hub import constants, errors

from trunkhub.catalog.downloads import is_network_error
from trunkhub.core.errors import InputError, TrunkhubError, first_line

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT = 60.0


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status behind an error. The client wraps those of uploads and downloads."""
    return next((answer.response.status_code for answer in _http_errors(error)), None)


def is_transient(error: BaseException) -> bool:
    """Tell whether the same request may succeed later."""
    status = status_of(error)
    if status is not None:
        return status in _TRANSIENT_STATUSES
    # A gateway's HTML page fails as JSON before the client looks at its status.
    return any(is_network_error(e) or isinstance(e, json.JSONDecodeError) for e in _causes(error))


def requested_wait(error: BaseException) -> float:
    """Return the seconds in the server's Retry-After header, within reason."""
    text = next(
        (answer.response.headers.get("Retry-After", "") for answer in _http_errors(error)), ""
    )
    return min(float(text), _LONGEST_WAIT) if text.isascii() and text.isdigit() else 0.0


def reworded(error: Exception, repo: str, token: str) -> TrunkhubError:
    """Return the error to show. It never holds the token, even if the server sent that back."""
    status = status_of(error)
    server_message = next((answer.server_message for answer in _http_errors(error)), None)
    cause = " ".join((server_message or str(error)).replace(token, "***").split())[
        :300
    ] or first_line(error)
    if any(isinstance(e, errors.OfflineModeIsEnabled) for e in _causes(error)):
        return InputError("cannot push while HF_HUB_OFFLINE is set; unset it")
    if status == 401:
        return InputError(
            "the Hub refused your token; set HF_TOKEN to a valid one, or run 'hf auth login'"
        )
    if status in (403, 404):
        return InputError(
            f"no permission to write to {repo} ({cause}); "
            f"use a token with write access to {repo.partition('/')[0]}"
        )
    if status == 400:
        return InputError(f"the Hub refused the push to {repo}: {_details(error, token, cause)}")
    if status is None and any(map(is_network_error, _causes(error))):
        return TrunkhubError(
            f"cannot reach {constants.ENDPOINT} ({cause}); check the network and repeat the push"
        )
    answer = f"HTTP {status}: {cause}" if status else cause
    return TrunkhubError(f"the push to {repo} failed ({answer}); it is safe to repeat")


def _details(error: Exception, token: str, cause: str) -> str:
    if isinstance(error, errors.HfHubHTTPError):
        return cause
    return " ".join(str(error).replace(token, "***").split())  # the faults in a card's header


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _http_errors(error: BaseException) -> Iterator[errors.HfHubHTTPError]:
    return (cause for cause in _causes(error) if isinstance(cause, errors.HfHubHTTPError))
