"""What `check_data` found, as a record and as text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from trunkhub.core.text import printable

FORMAT = 1
_LISTED = 10
_CLASSES_LISTED = 30


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Copy(_Record):
    """One image in a set of duplicates, or in a group."""

    path: str
    label: str | None
    split: str

    def __str__(self) -> str:
        return f"{self.path} ({', '.join(filter(None, (self.split, self.label)))})"


class Copies(_Record):
    """A set of duplicate or near-duplicate images."""

    images: tuple[Copy, ...]
    identical: bool
    """Whether all have the very same pixels, and do not merely look the same."""

    def __str__(self) -> str:
        shown = (" = " if self.identical else " ~ ").join(map(str, self.images[:4]))
        return shown + (f" and {len(self.images) - 4} more" if len(self.images) > 4 else "")


class DataReport(_Record):
    """The result of `check_data`: a data set's contents and faults. Printing gives a summary."""

    format: int = FORMAT
    """The version of this record's JSON format."""
    name: str
    """The data set's name."""
    images: int
    """The number of images, readable or not."""
    splits: dict[str, int]
    """The number of images in each split."""
    classes: dict[str, dict[str, int]]
    """The number of images by class, then by split."""
    domains: dict[str, int]
    """The number of images in each domain."""
    notes: tuple[str, ...]
    """How any missing split was made, and which filters were applied."""
    unreadable: tuple[str, ...]
    """A message for each image that cannot be read, which names it."""
    duplicates: tuple[Copies, ...]
    """Each set of images that are identical, or differ only in size and compression."""
    conflicts: tuple[Copies, ...]
    """The duplicates that have more than one label."""
    leaks: tuple[Copies, ...]
    """The duplicates that lie in more than one split."""
    groups: tuple[tuple[Copy, ...], ...] = ()
    """The images of each group: stated by the source, or found to show one object."""
    divided_groups: tuple[tuple[Copy, ...], ...]
    """For each stated group that lies in more than one split, an image from each."""
    warnings: tuple[str, ...]
    """Lesser problems, such as unbalanced classes. They do not affect `ok`."""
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
        grouped = sum(map(len, self.groups))
        for title, findings in (
            ("Unreadable images", self.unreadable),
            ("Sets of duplicates", self.duplicates),
            (f"Groups that show one object ({grouped:,} images)", [*map(_in_short, self.groups)]),
            ("Conflicting labels", self.conflicts),
            ("Leaks between splits", self.leaks),
            ("Groups divided between splits", groups),
            ("Warnings", self.warnings),
        ):
            lines += _section(title, findings)
        lines += ["", f"Contact sheet: {self.sheet or 'none'}"]
        return "\n".join(map(printable, lines))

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


def _in_short(group: Sequence[Copy]) -> str:
    paths = ", ".join(image.path for image in group[:3])
    return paths + (f" and {len(group) - 3} more" if len(group) > 3 else "")


def _section(title: str, items: Sequence[object]) -> Iterator[str]:
    yield f"{title}: {len(items) or 'none'}"
    yield from (f"  {item}" for item in items[:_LISTED])
    if len(items) > _LISTED:
        yield f"  and {len(items) - _LISTED:,} more, which the JSON lists"
