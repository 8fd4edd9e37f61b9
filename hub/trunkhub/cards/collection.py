"""The cards of the built-in catalog, which the repository keeps in `model_cards/`."""

from dataclasses import replace
from pathlib import Path

from trunkhub.cards.evidence import gather
from trunkhub.cards.render import Place, render_leaderboard
from trunkhub.cards.writing import entry_card, model_card
from trunkhub.catalog.entries import Entry
from trunkhub.catalog.sources import built_in_entries
from trunkhub.core.files import write_text
from trunkhub.formats.card import Card, read_card
from trunkhub.formats.model_folder import CARD

_BUNDLED_FROM_CARDS = "../hub/trunkhub/catalog/bundled"


def stale_cards(folder: Path) -> dict[Path, str | None]:
    """Map each outdated card in `folder` to its right text, or None if it should go."""
    # A generated card is removed, unless an entry below claims it.
    wanted: dict[Path, str | None] = {p: None for p in folder.glob("*.md") if read_card(p).block}
    entries = [entry for entry in built_in_entries() if entry.weights]
    wanted[folder / "README.md"] = render_leaderboard(entries)
    for entry in entries:
        path = folder / f"{entry.name}.md"
        wanted[path] = _card(entry, read_card(path)).text()
    return {
        path: text
        for path, text in wanted.items()
        if not path.exists() or path.read_text(encoding="utf-8") != text
    }


def refresh_cards(folder: Path) -> None:
    """Rewrite the stale cards in `folder`, and remove those of models without weights."""
    for path, text in stale_cards(folder).items():
        if text is None:
            path.unlink()
        else:
            write_text(path, text)


def _card(entry: Entry, old: Card) -> Card:
    if entry.repo:
        return entry_card(entry, old, {})
    folder = Path(str(entry.weights))
    place = Place("catalog", entry.name, f"{_BUNDLED_FROM_CARDS}/{folder.name}/")
    evidence = gather(folder, entry.name, cached=False)
    bundled_card = replace(read_card(folder / CARD), before=old.before, after=old.after)
    return model_card(evidence, place, bundled_card, {})
