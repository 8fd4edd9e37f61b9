"""What `check_data` found, as a record and as text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

FORMAT = 1
_LISTED = 10
_CLASSES_LISTED = 30


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Copy(_Record):
    path: str
    label: str | None
    split: str

    def __str__(self) -> str:
        return f"{self.path} ({', '.join(filter(None, (self.split, self.label)))})"


class Copies(_Record):
    """Images that belong together."""

    images: tuple[Copy, ...]
    identical: bool
    """Whether all have the very same pixels, and do not merely look the same."""

    def __str__(self) -> str:
        shown = (" = " if self.identical else " ~ ").join(map(str, self.images[:4]))
        return shown + (f" and {len(self.images) - 4} more" if len(self.images) > 4 else "")


class DataReport(_Record):
    """The contents and faults of a data set. Printing it gives a summary."""

    format: int = FORMAT
    name: str
    images: int
    splits: dict[str, int]
    classes: dict[str, dict[str, int]]
    """Images of each class in each split."""
    domains: dict[str, int]
    notes: tuple[str, ...]
    unreadable: tuple[str, ...]
    """A message for each image that cannot be read, which names it."""
    duplicates: tuple[Copies, ...]
    conflicts: tuple[Copies, ...]
    """The duplicates that have more than one label."""
    leaks: tuple[Copies, ...]
    """The duplicates that lie in more than one split."""
    divided_groups: tuple[tuple[Copy, ...], ...]
    """For each group that lies in more than one split, an image from each."""
    warnings: tuple[str, ...]
    sheet: Path | None
    """The contact sheet; None if no image could be read."""

    @property
    def ok(self) -> bool:
        """Whether no image is unreadable, labelled in conflict, or leaked between splits."""
        return not (self.unreadable or self.conflicts or self.leaks or self.divided_groups)

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.images:,} images, {len(self.classes):,} classes", *self.notes]
        if self.domains:
            lines.append("Domains: " + ", ".join(f"{k} {n:,}" for k, n in self.domains.items()))
        lines += ["", *self._table(), ""]
        groups = [" and ".join(map(str, members)) for members in self.divided_groups]
        for title, found in (
            ("Unreadable images", self.unreadable),
            ("Sets of duplicates", self.duplicates),
            ("Conflicting labels", self.conflicts),
            ("Leaks between splits", self.leaks),
            ("Groups divided between splits", groups),
            ("Warnings", self.warnings),
        ):
            lines += _section(title, found)
        lines += ["", f"Contact sheet: {self.sheet or 'none'}"]
        # A name must not reach a terminal as a command.
        return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)

    def _table(self) -> Iterator[str]:
        rows = list(self.classes.items())
        if len(rows) > _CLASSES_LISTED:
            rows.sort(key=lambda row: -sum(row[1].values()))
            rows[_LISTED:-_LISTED] = [(f"({len(rows) - 2 * _LISTED:,} more classes)", {})]
        rows.append(("(all)", self.splits))
        width = max(len(name) for name, _ in rows)
        yield "class".ljust(width) + "".join(f"{split:>11}" for split in self.splits)
        for name, counts in rows:
            yield (name.ljust(width) + "".join(f"{n:>11,}" for n in counts.values())).rstrip()


def _section(title: str, found: Sequence[object]) -> Iterator[str]:
    yield f"{title}: {len(found) or 'none'}"
    yield from (f"  {item}" for item in found[:_LISTED])
    if len(found) > _LISTED:
        yield f"  and {len(found) - _LISTED:,} more, which --json lists"
