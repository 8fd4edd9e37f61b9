"""A card as a document: a YAML header, a generated block, and what a person wrote around it."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from trunkhub.core.errors import InputError, first_line
from trunkhub.formats.versions import check_format

FORMAT = 1
UNKNOWN_LICENSE = "unknown"

_HEADER = re.compile(r"\A\s*^---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_BEGIN = re.compile(r"^<!-- trunkhub:begin format=(\d+)\b.*-->[ \t]*$", re.MULTILINE)
_END = re.compile(r"^<!-- trunkhub:end\b(.*)-->[ \t]*$", re.MULTILINE)
_ADVICE = "(generated; write your own text above this line or below the end marker)"


@dataclass(frozen=True)
class Card:
    metadata: dict[str, Any] = field(default_factory=dict)
    before: str = ""
    block: str = ""
    after: str = ""
    stamps: dict[str, str] = field(default_factory=dict)
    """Digests in the end marker, which tell later whether a person has changed a part."""

    @property
    def license(self) -> str | None:
        value = self.metadata.get("license")
        return value if isinstance(value, str) and value != UNKNOWN_LICENSE else None

    @property
    def block_was_edited(self) -> bool:
        return self.stamps.get("block", digest(self.block)) != digest(self.block)

    def text(self) -> str:
        header = yaml.safe_dump(self.metadata, sort_keys=False, allow_unicode=True, width=1000)
        stamps = {**self.stamps, "block": digest(self.block)}
        parts = (
            f"---\n{header}---",
            self.before,
            f"<!-- trunkhub:begin format={FORMAT} {_ADVICE} -->",
            self.block,
            f"<!-- trunkhub:end {' '.join(f'{key}={stamps[key]}' for key in sorted(stamps))} -->",
            self.after,
        )
        return "\n\n".join(filter(None, parts)) + "\n"


def digest(content: object) -> str:
    """Return a short fingerprint of text or plain data."""
    try:
        text = json.dumps(content, default=str)
    except (TypeError, ValueError):  # a header may hold what JSON cannot, such as dates for keys
        text = yaml.safe_dump(content, sort_keys=False)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def read_card(path: Path, where: str | None = None) -> Card:
    """Read a card. A file that does not exist is an empty one."""
    where = where or str(path)
    try:
        return parse_card(path.read_text(encoding="utf-8-sig"), where) if path.exists() else Card()
    except UnicodeDecodeError as error:
        raise InputError(f"the card {where} is not UTF-8 text; save it as such") from error


def parse_card(text: str, where: str) -> Card:
    """Split a card's text. Without markers, all of it is a person's."""
    card = Card()
    header = _HEADER.match(text)
    if header:
        card = Card(_parse_header(header[1], where))
        text = text[header.end() :]
    begins = list(_BEGIN.finditer(text))
    ends = list(_END.finditer(text))
    if not begins and not ends:
        return replace(card, before=text.strip("\n"))
    if len(begins) != 1 or len(ends) != 1 or ends[0].start() < begins[0].start():
        raise InputError(
            f"the card {where} needs one trunkhub:begin marker and then one trunkhub:end marker; "
            "restore them, or delete both with the text between"
        )
    begin = begins[0]
    end = ends[0]
    check_format(int(begin[1]), FORMAT, f"the card {where}")
    return replace(
        card,
        before=text[: begin.start()].strip("\n"),
        block=text[begin.end() : end.start()].strip("\n"),
        after=text[end.end() :].strip("\n"),
        stamps=dict(re.findall(r"(\w+)=(\w+)", end[1])),
    )


def _parse_header(text: str, where: str) -> dict[str, Any]:
    try:
        metadata = yaml.safe_load(text) or {}
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"fix the YAML header of {where}: {first_line(error)}") from error
    if not isinstance(metadata, dict):
        raise InputError(f"fix the YAML header of {where}: it should hold keys and values")
    return metadata
