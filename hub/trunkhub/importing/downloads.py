"""Fetching the checkpoint of a catalog entry."""

import hashlib
import math
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from trunkhub.catalog.entries import Checkpoint
from trunkhub.core.cache import cache_location
from trunkhub.core.console import log, progress
from trunkhub.core.errors import TrunkhubError, first_line
from trunkhub.core.files import atomic_write
from trunkhub.formats.model_folder import sha256_of

_CHUNK = 1 << 20
_TIMEOUT = 60


def download_checkpoint(checkpoint: Checkpoint) -> Path:
    """Return the cached file, downloading it first if need be."""
    url = checkpoint.url
    folder = cache_location("checkpoints") / hashlib.sha256(url.encode()).hexdigest()[:16]
    path = folder / (Path(urlsplit(url).path).name.lstrip(".") or "checkpoint")
    if not path.is_file():
        log.info("Downloading %s", url)
        with atomic_write(path) as tmp:
            try:
                _fetch(url, tmp)
            except (OSError, HTTPException) as error:
                raise TrunkhubError(
                    f"cannot download {url} ({first_line(error)}); "
                    "fetch it by hand and give 'trunkhub import' the file"
                ) from error
    if checkpoint.sha256 and sha256_of(path) != checkpoint.sha256:
        path.unlink()
        raise TrunkhubError(f"{url} does not have the catalog's sha256; try again or correct it")
    return path


def _fetch(url: str, path: Path) -> None:
    with urlopen(url, timeout=_TIMEOUT) as answer, path.open("wb") as file:
        if answer.headers.get_content_type() == "text/html":
            raise OSError("the answer is a web page")
        size = answer.length or 0
        with progress("Downloading, in MB", math.ceil(size / _CHUNK)) as advance:
            while chunk := answer.read(_CHUNK):
                file.write(chunk)
                advance()
        if file.tell() < size:
            raise OSError("the connection closed early")
