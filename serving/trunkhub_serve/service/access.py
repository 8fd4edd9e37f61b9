"""Who may ask: anyone with the key or, if there is no key, programs on this machine."""

import secrets
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import Scope

from trunkhub_serve.options import KEY_VARIABLE
from trunkhub_serve.service.addresses import is_loopback

OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
"""They say nothing of the model or the gallery, and so need no key."""
DOCS_ASSETS = "/docs-assets"

_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


def check_key(scope: Scope, key: str) -> None:
    if scope["path"] in OPEN_PATHS or scope["path"].startswith(f"{DOCS_ASSETS}/"):
        return
    scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise HTTPException(401, "the API key is missing; send it as 'Authorization: Bearer KEY'")
    if not secrets.compare_digest(token.encode("latin-1"), key.encode()):
        raise HTTPException(401, "the API key is wrong")


def check_local(scope: Scope) -> None:
    """Refuse a request that reached loopback from elsewhere."""
    headers = Headers(scope=scope)
    is_forwarded = any(name.startswith(_PROXY_HEADERS) for name in headers)
    # An nginx with nothing but proxy_pass adds no header, but it alone still speaks HTTP/1.0.
    # So do some health checks.
    looks_like_nginx = scope["http_version"] == "1.0" and scope["path"] != "/health"
    if is_forwarded or looks_like_nginx:
        raise HTTPException(
            403, f"a request through a proxy needs a key; start the service with {KEY_VARIABLE} set"
        )
    if not _names_loopback(headers.get("host", "")):  # or a web page could rebind its name to it
        raise HTTPException(403, "without a key, this service answers only as localhost")


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
