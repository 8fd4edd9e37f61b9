"""Registering a published model in a team's catalog file."""

import hashlib
import textwrap
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from trunkhub.catalog.entries import Entry, dump_entries, plain, read_entries
from trunkhub.core.cache import cache_location
from trunkhub.core.errors import InputError
from trunkhub.core.files import make_folder, write_text


def check_name_is_free(path: Path, name: str, repo: str) -> Entry | None:
    """Refuse to take a name from another model. Return the entry that would be updated."""
    entries = read_entries(path) if path.exists() else []
    old = next((entry for entry in entries if entry.name == name), None)
    if old and old.weights and old.weights.partition("@")[0] != f"hf-hub:{repo}":
        raise InputError(
            f"{name} in the catalog {path} is {old.weights}; "
            "remove that entry, or push under another name"
        )
    return old


def register_entry(path: Path, entry: Entry, repo: str) -> None:
    """Add or update `entry`, leaving the other entries and their comments as they are."""
    path = path.resolve()  # replacing a link would detach it from the team's file
    key = hashlib.sha256(bytes(path)).hexdigest()[:16]
    with FileLock(make_folder(cache_location("locks")) / f"catalog-{key}.lock"):
        old = check_name_is_free(path, entry.name, repo)
        if old:
            kept = {"description": old.description, "paper": old.paper}
            entry = entry.model_copy(update=kept | {"recipe": entry.recipe or old.recipe})
        write_text(path, _with_entry(path, entry) if path.exists() else dump_entries([entry]))


def _with_entry(path: Path, entry: Entry) -> str:
    """Splice one item into the text, because PyYAML drops comments when it writes."""
    entries = {old.name: old for old in read_entries(path)}
    wanted = list((entries | {entry.name: entry}).values())
    text = path.read_text(encoding="utf-8-sig").rstrip("\n") + "\n"
    root: Any = yaml.compose(text)
    models = next(node for key, node in root.value if key.value == "models")
    item = yaml.safe_dump([plain(entry)], sort_keys=False, allow_unicode=True, width=100)

    if not entries:  # `models:` or `models: []`
        before = text[: models.start_mark.index]
        after = text[models.end_mark.index :]
        comment, _, rest = after.partition("\n")
        spliced = f"{before.rstrip(' ')}{comment}\n{textwrap.indent(item, '  ')}{rest}"
        if _parses_to(spliced, wanted):
            return spliced
    elif not models.flow_style:
        lines = text.splitlines(keepends=True)
        items = dict(zip(entries, models.value, strict=True))
        end = _end_line(items.get(entry.name, models.value[-1]))
        start = items[entry.name].start_mark.line if entry.name in items else end
        lines[start:end] = [textwrap.indent(item, " " * models.start_mark.column)]
        if _parses_to("".join(lines), wanted):
            return "".join(lines)

    # The splice would change what the file means, so it is written anew, without comments.
    return dump_entries(wanted)


def _end_line(node: yaml.Node) -> int:
    """Return the line after a node's last value. A block's own end lies past trailing comments."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end_line(last[1] if isinstance(node, yaml.MappingNode) else last)
    if node.end_mark.column == 0:
        return node.end_mark.line
    return node.end_mark.line + 1


def _parses_to(text: str, entries: list[Entry]) -> bool:
    try:
        return [Entry.model_validate(item) for item in yaml.safe_load(text)["models"]] == entries
    except (yaml.YAMLError, ValueError):  # such as an anchor that lay in the replaced item
        return False
