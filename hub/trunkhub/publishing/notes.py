"""Joins what people wrote in a model folder's card and in the card on the Hub."""

import re
from dataclasses import replace
from typing import Any

from trunkhub.cards.metadata import personal
from trunkhub.core.console import log
from trunkhub.formats.card import Card, digest

_TEXT = "pushed_text"
_HEADER = "pushed_header"
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)


def join_notes(local: Card, remote: Card) -> Card:
    """Return a card with the personal parts of both, and nothing generated.

    The stamps of the last push tell a part that came from a folder, which the folder may now
    replace, from one that somebody wrote on the Hub, which stays.
    """
    metadata = _joined_header(local, remote)
    for card, place in ((local, "in the folder"), (remote, "on the Hub")):
        if card.block_was_edited:
            log.warning("Edits between the markers of the card %s are not carried over", place)

    if remote.stamps.get(_TEXT) == _text_digest(remote) and (local.before or local.after):
        return Card(metadata, before=local.before, after=local.after)
    known = {*_paragraphs(remote.before), *_paragraphs(remote.after)}
    before = _extended(remote.before, local.before, known)
    after = _extended(remote.after, local.after, known)
    return Card(metadata, before=before, after=after)


def _joined_header(local: Card, remote: Card) -> dict[str, Any]:
    """The folder's keys win, unless somebody has edited the header on the Hub since the push."""
    ours = personal(local)
    theirs = personal(remote)
    if remote.stamps.get(_HEADER) == _header_digest(remote):
        metadata = theirs | ours
    else:
        metadata = ours | theirs
        if "tags" in ours and "tags" in theirs:
            metadata["tags"] += [tag for tag in ours["tags"] if tag not in theirs["tags"]]
        for key in ours:
            if key != "tags" and ours[key] != metadata[key]:
                log.warning("The card on the Hub has another '%s'; it stays", key)
    return metadata


def stamped(card: Card, local: Card) -> Card:
    """Record in the card that goes to the Hub what the folder's own card said."""
    stamps = {_TEXT: _text_digest(local), _HEADER: _header_digest(local)}
    return replace(card, stamps=card.stamps | stamps)


def _extended(old: str, new: str, known: set[str]) -> str:
    added = [paragraph for paragraph in _paragraphs(new) if paragraph not in known]
    return "\n\n".join(filter(None, (old, *added)))


def _paragraphs(text: str) -> list[str]:
    """Split at blank lines, except inside a code fence."""
    paragraphs: list[str] = []
    for piece in text.split("\n\n"):
        is_in_fence = paragraphs and len(_FENCE.findall(paragraphs[-1])) % 2 == 1
        if is_in_fence:
            paragraphs[-1] += f"\n\n{piece}"
        else:
            paragraphs.append(piece)
    return paragraphs


def _text_digest(card: Card) -> str:
    return digest([card.before, card.after])


def _header_digest(card: Card) -> str:
    return digest(sorted(personal(card).items(), key=lambda item: str(item[0])))
