"""`write_card`: render a model's card around what a person wrote in it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from trunkhub.cards.evidence import Evidence, gather
from trunkhub.cards.facts import data_facts
from trunkhub.cards.metadata import (
    check_license,
    generate_metadata,
    hub_datasets,
    with_header,
)
from trunkhub.cards.render import Place, render_entry, render_model
from trunkhub.catalog.entries import Entry
from trunkhub.core.cache import cache_location
from trunkhub.core.console import log, muted
from trunkhub.core.files import PathLike, atomic_write, output_file, write_text
from trunkhub.formats.card import UNKNOWN_LICENSE, Card, read_card
from trunkhub.formats.model_folder import CARD, RESULTS
from trunkhub.formats.results import waiting_results
from trunkhub.models.resolver import ModelRef, resolve_model
from trunkhub.models.stored import local_copy


def write_card(model: PathLike, *, out: PathLike | None = None, license: str | None = None) -> Path:
    """Write a model's card from its results and exports.

    Text outside the card's two markers is kept, and so are keys that a person added to its header.
    A folder's card shows only the results in that folder, as it may be published.

    Args:
        model: A model or run folder, a catalog or timm name, or `hf-hub:owner/name`.
        out: A Markdown file. By default the folder's `README.md`, or else a file in the cache.
        license: The Hub's identifier of the weights' licence, such as `apache-2.0`.

    Returns:
        The card's path.
    """
    chosen = check_license(license)
    ref = resolve_model(model, needs_weights=False)
    if ref.kind == "export" and ref.folder:
        ref = resolve_model(ref.folder)
    path = output_file(out, ".md") if out is not None else _default_path(ref)

    old = read_card(path)
    if ref.entry and not ref.entry.weights:
        card = entry_card(ref.entry, old, chosen)
    else:
        folder, repo = local_copy(ref)
        evidence = gather(folder, ref.name, cached=ref.folder is None)
        if evidence.weights_hash != evidence.provenance.weights_hash:
            log.warning("The weights of %s have changed since they were recorded", ref.name)
        elif ref.folder:
            for file in waiting_results(evidence.weights_hash):
                log.info("Left out %s; to publish it, move it to %s", file, folder / RESULTS)
        place = _place_of(ref, folder, repo, path)
        template = old if path.exists() else read_card(folder / CARD)
        card = model_card(evidence, place, template, chosen)

    if old.block_was_edited:
        backup = _backup_path(path)
        shutil.copyfile(path, backup)
        log.warning("The generated part of the card was edited; that version is now %s", backup)
    write_text(path, card.text())
    return path


@contextmanager
def folder_with_card(folder: Path) -> Iterator[Path]:
    """Yield a temporary name to save a model under. It becomes `folder` once it has its card."""
    with atomic_write(folder.resolve()) as draft:
        yield draft
        with muted():  # The log would name the temporary folder.
            write_card(draft)


def model_card(evidence: Evidence, place: Place, old: Card, chosen: Mapping[str, Any]) -> Card:
    """Return `old` with its generated parts renewed, and with the `chosen` header entries."""
    card = with_header(old, generate_metadata(evidence, place.name), chosen)
    return replace(card, block=render_model(evidence, place, card.metadata["license"]))


def entry_card(entry: Entry, old: Card, chosen: Mapping[str, Any]) -> Card:
    """Like `model_card`, from a catalog entry alone."""
    generated = {
        "library_name": "timm",
        "pipeline_tag": "image-feature-extraction",
        "license": entry.license or UNKNOWN_LICENSE,
        "tags": ["trunkhub", "timm"],
    }
    datasets = hub_datasets(data_facts(entry.data))
    if datasets:
        generated["datasets"] = datasets
    return replace(with_header(old, generated, chosen), block=render_entry(entry))


def _place_of(ref: ModelRef, folder: Path, repo: str | None, card_path: Path) -> Place:
    if repo:
        return Place("hub", repo, files=None)
    # Only a card that lies beside the model's files can link to them.
    is_beside = card_path.resolve().parent == folder.resolve()
    return Place("folder", ref.name, files="" if is_beside else None)


def _default_path(ref: ModelRef) -> Path:
    if ref.folder:
        return ref.folder / CARD
    return cache_location("cards", f"{ref.name.replace('/', '--')}.md")


def _backup_path(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.edited-{number}.md") for number in count(1))
    return next(name for name in names if not name.exists())
