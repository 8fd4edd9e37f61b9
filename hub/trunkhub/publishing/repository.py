"""One repository on the Hub. Every request is retried, and every failure is worded for users."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    errors,
    get_session,
    get_token,
)

from trunkhub.core.cache import cache_location
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError
from trunkhub.core.files import make_folder
from trunkhub.publishing.bundle import Upload, upload_of
from trunkhub.publishing.failures import is_transient, requested_wait, reworded, status_of

WAITS = (0.5, 1.0, 2.0, 4.0)
"""Seconds before each further try."""
TIMEOUT = 120.0
"""Seconds of silence after which a request counts as failed. The client itself waits for ever."""

T = TypeVar("T")


@dataclass(frozen=True)
class Revision:
    commit: str
    private: bool | None
    files: tuple[str, ...]


class Repository:
    def __init__(self, name: str, token: str, downloads: Path) -> None:
        self.name = name
        self._token = token
        self._downloads = downloads
        self._api = HfApi(token=token, library_name="trunkhub")

    def create(self, *, private: bool) -> None:
        """Create the repository unless it exists."""
        self._call(lambda: self._api.create_repo(self.name, private=private, exist_ok=True))

    def make_public(self) -> None:
        self._call(lambda: self._api.update_repo_settings(self.name, private=False))

    def revision(self, name: str = "main") -> Revision | None:
        """Describe a branch or a tag, if it exists."""

        def request() -> Revision | None:
            try:
                info = self._api.model_info(self.name, revision=name, timeout=TIMEOUT)
            except errors.RevisionNotFoundError:
                return None
            files = tuple(file.rfilename for file in info.siblings or ())
            return Revision(info.sha, info.private, files) if info.sha else None

        return self._call(request)

    def download(self, filename: str, commit: str) -> Path | None:
        """Fetch a file, if it exists. It bypasses the user's cache, to see what the Hub holds."""

        def request() -> Path | None:
            try:
                path = self._api.hf_hub_download(
                    self.name, filename, revision=commit, cache_dir=self._downloads
                )
            except errors.RemoteEntryNotFoundError:
                return None
            return Path(path)

        return self._call(request)

    def first_difference(self, files: Mapping[str, Upload], commit: str) -> str | None:
        """Name a file that is missing from a commit or has another hash there."""
        for name in sorted(files, key=lambda name: files[name].size):
            path = self.download(name, commit)
            if path is None or upload_of(path).sha256 != files[name].sha256:
                return name
        return None

    def commit(
        self, files: Mapping[str, Upload], removed: Iterable[str], parent: str | None, message: str
    ) -> str:
        """Make one commit on top of `parent`, unless nothing changes, and return the new head."""

        def request() -> str | None:
            additions = [CommitOperationAdd(name, file.content) for name, file in files.items()]
            operations = additions + [CommitOperationDelete(name) for name in removed]
            try:
                return self._api.create_commit(
                    self.name, operations, commit_message=message, parent_commit=parent
                ).oid
            except errors.HfHubHTTPError as error:
                # These two statuses say that `parent` is no longer the head of the branch.
                if status_of(error) not in (409, 412):
                    raise
                return None

        commit = self._call(request)
        if commit:
            return commit
        # An earlier try may have been applied although its answer was lost.
        head = self.revision()
        if head and self.first_difference(files, head.commit) is None:
            return head.commit
        raise TrunkhubError(
            f"the main branch of {self.name} moved during the push, so nothing was published; "
            "look at the new commit, then repeat the push to publish on top of it"
        )

    def tag(self, tag: str, commit: str) -> None:
        """Create a tag. One that exists stays where it is."""
        self._call(lambda: self._api.create_tag(self.name, tag=tag, revision=commit, exist_ok=True))

    def _call(self, request: Callable[[], T]) -> T:
        """Make a request, and repeat it after each of `WAITS` while it fails transiently."""
        waits = iter(WAITS)
        while True:
            try:
                with _timeout():
                    return request()
            except Exception as error:
                wait = next(waits, None) if is_transient(error) else None
                if wait is None:
                    # No chained cause: the client's errors hold the request, and so the token.
                    raise reworded(error, self.name, self._token) from None
                wait = max(wait, requested_wait(error))
            log.warning("The Hub did not take a request; trying again in %g s", wait)
            time.sleep(wait)


@contextmanager
def open_repository(name: str) -> Iterator[Repository]:
    """Yield a repository with the user's token. Nothing is requested yet."""
    token = get_token()
    if not token:
        raise InputError(
            "no Hugging Face token found; set HF_TOKEN to one with write access, "
            "or run 'hf auth login'"
        )
    if not (token.isascii() and token.isprintable()):
        raise InputError("the Hugging Face token holds characters that no token has; copy it again")
    with TemporaryDirectory(
        prefix="push-", dir=make_folder(cache_location("downloads"))
    ) as downloads:
        yield Repository(name, token, Path(downloads))


@contextmanager
def _timeout() -> Iterator[None]:
    session = get_session()
    previous = session.timeout
    if previous.read is None:
        session.timeout = TIMEOUT
    try:
        yield
    finally:
        session.timeout = previous
