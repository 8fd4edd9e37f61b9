"""A Hub namespace as a catalog: every model that trunkhub pushed there."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from pydantic import ValidationError

from trunkhub.catalog.downloads import download, is_network_error, pinned
from trunkhub.catalog.entries import Entry, dump_entries, published_name, read_entries
from trunkhub.catalog.folders import describe_model
from trunkhub.core.cache import cache_location, optional_write
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import write_text
from trunkhub.formats.model_folder import CONFIG, read_config

if TYPE_CHECKING:
    from huggingface_hub import ModelInfo

TAG = "trunkhub"
"""The tag in every card, by which the Hub finds these models."""


def namespace_entries(owner: str, *, refresh: bool) -> list[Entry]:
    """Return the models of a user or organisation. The last listing is kept for use offline."""
    if not re.fullmatch(r"\w[\w.-]*", owner):
        raise InputError(f"hf-hub:{owner} is not a namespace; write hf-hub:OWNER")
    listing = cache_location("catalogs", f"{owner}.yaml")
    entries = _fetch(owner) if refresh else None
    if entries is not None:
        with optional_write():
            write_text(listing, dump_entries(entries))
        return entries
    return read_entries(listing) if listing.is_file() else []


def _fetch(owner: str) -> list[Entry] | None:
    from huggingface_hub import HfApi, errors

    try:
        models = list(HfApi().list_models(author=owner, filter=TAG))
    except Exception as error:
        refusals = (errors.HfHubHTTPError, errors.OfflineModeIsEnabled)
        if not (isinstance(error, refusals) or is_network_error(error)):
            raise
        log.warning("Cannot list hf-hub:%s (%s); using its last listing", owner, first_line(error))
        return None

    by_repo = {}
    for model in models:
        entry = _entry_of(model)
        if entry:
            by_repo[model.id] = entry

    # Namesakes are all left out: the order of a listing must not decide which weights load.
    name_counts = Counter(entry.name for entry in by_repo.values())
    for repo, entry in by_repo.items():
        if name_counts[entry.name] > 1:
            log.warning("Left hf-hub:%s out of the catalog: another is %s too", repo, entry.name)
    return [entry for entry in by_repo.values() if name_counts[entry.name] == 1]


def _entry_of(model: "ModelInfo") -> Entry | None:
    licences = [tag.removeprefix("license:") for tag in model.tags or () if "license:" in tag]
    try:
        path = download(model.id, CONFIG)
        config = read_config(path.parent, f"hf-hub:{model.id}")
        name = published_name(config["architecture"], model.id)
        weights = f"hf-hub:{pinned(model.id, path)}"
        return describe_model(name, weights, config, license=next(iter(licences), None))
    except (InputError, ValidationError) as error:
        log.warning("Left hf-hub:%s out of the catalog: %s", model.id, first_line(error))
        return None
