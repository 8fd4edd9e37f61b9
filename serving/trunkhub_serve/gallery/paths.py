"""An image's two names: the one that answers show, and where its file was."""

import os
import re
from pathlib import Path, PureWindowsPath

_LEAVES_THE_DATA = re.compile(r"^([/\\~]|[A-Za-z]:[/\\])|(^|[/\\])\.\.[/\\]")


def shown_path(path: str, label: str | None) -> str:
    """Return a path within the data as it is, and of any other only what tells no one's folders.

    A manifest may list `/home/alice/cat/1.jpg`. That is shown as `cat/1.jpg` if its class is
    `cat`, and otherwise as `1.jpg`.
    """
    if not _LEAVES_THE_DATA.search(path):
        return path
    file = PureWindowsPath(path)  # which splits at both kinds of slash
    return f"{label}/{file.name}" if file.parent.name == label else file.name


class OriginalFiles:
    """Says where images were when they were added."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[Path, bool]] = {}

    def __call__(self, source: str, path: str) -> str:
        if source not in self._places:
            self._places[source] = _place_of(source)
        place, lists_files = self._places[source]
        folder = place.parent if lists_files or place.name == path else place
        return os.path.normpath(os.path.join(folder, path))  # noqa: PTH118  # faster than pathlib


def _place_of(source: str) -> tuple[Path, bool]:
    """Return what a DATA string names, and whether that is a manifest or a pattern."""
    from trunkhub.data.spec import (  # the data layer would slow the start of a search
        Spec,
        upgrade_stored,
    )

    place = Path(Spec.parse(upgrade_stored(source)).source)
    if place.exists():
        return place, place.is_file()
    for parent in reversed([place, *place.parents]):
        if re.search(r"[*?[]", parent.name):
            return parent, True
    return place, False
