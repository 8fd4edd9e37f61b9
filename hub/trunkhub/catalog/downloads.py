"""Files from the Hugging Face Hub, through its client and its cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.files import PathLike


class MissingFileError(InputError):
    """The repository lacks the file or, without a network, the cache does."""


def download(location: str, filename: str, cache_dir: PathLike | None = None) -> Path:
    """Return the cached path of a file in `owner/name[@revision]`, downloading it if need be.

    The path's folder is named after the commit, and holds the commit's other cached files.
    """
    from huggingface_hub import hf_hub_download

    repo, _, revision = location.partition("@")
    folder = None if cache_dir is None else Path(cache_dir)
    with explained(f"hf-hub:{location}", filename):
        return Path(hf_hub_download(repo, filename, revision=revision or None, cache_dir=folder))


def pinned(location: str, cached_file: Path) -> str:
    """Name the commit that `cached_file` came from, so that further files belong with it."""
    return f"{location.partition('@')[0]}@{cached_file.parent.name}"


@contextmanager
def explained(name: str, filename: str) -> Iterator[None]:
    """Reword the client's download errors as one line with a remedy."""
    from huggingface_hub import errors

    try:
        yield
    except errors.LocalEntryNotFoundError as error:
        raise MissingFileError(
            f"cannot get {name}: {filename} is not cached and the Hub did not provide it; "
            "check the name, the network and HF_HUB_OFFLINE"
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise MissingFileError(
            f"{name} lacks {filename}, so it is no model that loads here"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name}: no such branch, tag or commit; check the revision") from error
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated; accept its terms on its page on the Hub, "
            "then run 'hf auth login' with that account"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"{name} does not exist or is not open to you; check the name and, "
            "for a private model, run 'hf auth login'"
        ) from error
    except Exception as error:
        if not (isinstance(error, errors.HfHubHTTPError) or is_network_error(error)):
            raise
        raise TrunkhubError(f"cannot download {name}: {first_line(error)}; try again") from error


def is_network_error(error: BaseException) -> bool:
    """Tell whether a request got no answer."""
    # By name, because the client's HTTP library is httpx or httpx2, depending on its version.
    return any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
