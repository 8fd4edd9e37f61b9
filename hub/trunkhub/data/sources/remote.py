"""Data sets on the Hugging Face Hub: `hf:owner/name[/folder][@revision]`."""

import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.filesize import decimal

from trunkhub.core.cache import cache_location, optional_write
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.files import write_text
from trunkhub.data.images import has_image_suffix
from trunkhub.data.listing import check_one_set, split_within
from trunkhub.data.sources.tree import MAYBE_TABLE_SUFFIXES, TABLE_SUFFIXES

_REFERENCE = re.compile(
    r"hf:(?P<repo>[\w.-]+/[\w.-]+)(?:/(?P<folder>[^@]*))?(?:@(?P<revision>.+))?"
)


def is_offline() -> bool:
    switches = (os.environ.get(name, "") for name in ("TRUNKHUB_OFFLINE", "HF_HUB_OFFLINE"))
    return any(switch.lower() in ("1", "true", "yes", "on") for switch in switches)


def fetch_hub(reference: str) -> tuple[Path, str, str]:
    """Return the local folder of a Hub data set, its name, and a reference pinned to its commit."""
    match = _REFERENCE.fullmatch(reference)
    if match is None or ".." in reference.partition("@")[0].split("/"):
        raise InputError(f"cannot read {reference!r}; write hf:OWNER/NAME[/FOLDER][@REVISION]")
    repo = match["repo"]
    folder = (match["folder"] or "").strip("/")
    revision = match["revision"]
    snapshot = _snapshot(repo, folder, revision)
    location = f"{repo}/{folder}" if folder else repo
    pinned = f"hf:{location}@{snapshot.name}"
    name = "-".join(filter(None, [repo.partition("/")[2], *folder.split("/")]))
    return snapshot / folder, name, pinned


def _snapshot(repo: str, folder: str, revision: str | None) -> Path:
    from huggingface_hub import errors

    # The client's failures have no common base: some are its HTTP library's own.
    try:
        if is_offline() or re.fullmatch("[0-9a-f]{40}", revision or ""):
            cached = _cached(repo, folder, revision)
            if cached:
                return cached
            if is_offline():
                raise InputError(f"hf:{repo} is not in the cache, and downloads are turned off")
        return _download(repo, folder, revision)
    except TrunkhubError:
        raise
    except errors.GatedRepoError as error:
        remedy = "accept its terms on the Hub, then run: hf auth login"
        raise InputError(f"hf:{repo} is gated; {remedy}") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"hf:{repo} has no revision {revision!r}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        remedy = "check the name, or for a private one run: hf auth login"
        raise InputError(f"the Hub has no data set {repo}; {remedy}") from error
    except Exception as error:
        cached = _cached(repo, folder, revision)
        if cached:
            log.warning("cannot reach the Hub, so using the cached copy of hf:%s", repo)
            return cached
        raise TrunkhubError(f"cannot download hf:{repo}: {first_line(error)}") from error


def _download(repo: str, folder: str, revision: str | None) -> Path:
    from huggingface_hub import HfApi, hf_hub_download

    info = HfApi().dataset_info(repo, revision=revision, files_metadata=True, timeout=30)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    prefix = f"{folder}/" if folder else ""
    names = _files_to_download([name for name in sizes if name.startswith(prefix)])
    if not names:
        raise InputError(f"hf:{repo}/{folder} holds no Parquet files, tar shards or images")
    check_one_set([name for name in names if name.endswith((".parquet", ".tar"))], f"hf:{repo}")
    if _cached(repo, folder, info.sha) is None:
        total = sum(sizes[name] for name in names)
        log.info("downloading hf:%s: %d files, %s", repo, len(names), decimal(total))

    def download(name: str) -> str:
        return hf_hub_download(repo, name, repo_type="dataset", revision=info.sha)

    with ThreadPoolExecutor(8) as pool:
        first, *_ = pool.map(download, names)
    snapshot = Path(first).parents[names[0].count("/")]
    for key in {revision, info.sha}:
        with optional_write():
            write_text(_receipt(repo, folder, key), json.dumps([str(snapshot), names]))
    return snapshot


def _files_to_download(names: list[str]) -> list[str]:
    """Pick the shards, else the images and manifests. Splits such as `extra` stay behind."""
    for suffix in (".parquet", ".tar"):
        shards = [name for name in names if name.endswith(suffix)]
        if shards:
            named = [name for name in shards if split_within(name)]
            return (named or shards) + [name for name in names if name.endswith("classes.txt")]
    images = [name for name in names if has_image_suffix(name)]
    if not images:
        return []
    may_hold_labels = (*TABLE_SUFFIXES, *MAYBE_TABLE_SUFFIXES, ".xml", ".cls")
    return images + [name for name in names if name.lower().endswith(may_hold_labels)]


def _receipt(repo: str, folder: str, revision: str | None) -> Path:
    """Return the file that marks a download as complete, which the Hub's cache does not record."""
    key = hashlib.sha256(json.dumps([1, repo, folder, revision or "main"]).encode()).hexdigest()
    return cache_location("downloads", f"{key[:32]}.json")


def _cached(repo: str, folder: str, revision: str | None) -> Path | None:
    try:
        snapshot, names = json.loads(_receipt(repo, folder, revision).read_bytes())
    except (OSError, ValueError):
        return None
    return Path(snapshot) if all(Path(snapshot, name).is_file() for name in names) else None
