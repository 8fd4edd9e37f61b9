"""What a gallery holds, and what a command did to it."""

import sqlite3
from dataclasses import dataclass

from trunkhub.core.files import PathLike
from trunkhub.core.text import printable
from trunkhub_serve.gallery.store import Snapshot, Store

_CLASSES_LISTED = 30
_BASIS_IN_WORDS = {
    "groups": "from held-out groups",
    "classes": "from the distances between classes",
    "model": "the model's own",
}


@dataclass(frozen=True)
class GalleryInfo:
    """What a gallery holds. Printing gives a summary."""

    model: str
    """The model's name."""
    weights_hash: str
    """The hash of its weights."""
    dimensions: int
    """The width of a vector."""
    images: int
    """All images, labelled or not."""
    classes: dict[str, int]
    """The images of each class."""
    threshold: float | None
    """The least cosine of a known image with its class's mean, if there is a threshold."""
    precision: str = "float32"
    """What computed the vectors, such as `bf16`, or `bf16 and float32` if both have."""
    threshold_basis: str | None = None
    """What set the threshold, if that is recorded: `groups`, `classes` or `model`."""

    def __str__(self) -> str:
        threshold = "none" if self.threshold is None else f"{self.threshold:.3f}"
        if self.threshold_basis:
            threshold += f", {_BASIS_IN_WORDS[self.threshold_basis]}"
        lines = [
            f"{self.images:,} images in {len(self.classes):,} classes",
            f"Model: {self.model}, {self.dimensions} dimensions, {self.precision}",
            f"Threshold: {threshold}",
        ]
        for label, count in list(self.classes.items())[:_CLASSES_LISTED]:
            lines.append(f"{count:>8,}  {label}")
        unlisted = len(self.classes) - _CLASSES_LISTED
        if unlisted > 0:
            lines.append(f"and {unlisted:,} more classes")
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class GalleryChange:
    """What a command did to a gallery. Printing gives a summary."""

    images: int
    """The images that the gallery holds now."""
    classes: int
    """Its classes now."""
    added: int = 0
    """The images that are new."""
    removed: int = 0
    """The images that were taken out."""
    duplicates: int = 0
    """The images that it held already."""
    missing: tuple[str, ...] = ()
    """In a rebuild, the original files that are gone or have changed."""
    replaced: int = 0
    """The images that gave way to the new contents of their files."""
    renamed: int = 0
    """The images whose class has a new name."""

    def __str__(self) -> str:
        if self.removed:
            done = f"Removed {self.removed:,}"
        elif self.renamed:
            done = f"Relabelled {self.renamed:,}"
        else:
            done = f"Added {self.added:,}"
        if self.duplicates:
            done += f" ({self.duplicates:,} were there already)"
        if self.replaced:
            done += f", and dropped {self.replaced:,} whose files have changed"
        lines = [f"{done}; the gallery holds {self.images:,} images in {self.classes:,} classes"]
        lines += [printable(f"Gone or changed: {path}") for path in self.missing]
        return "\n".join(lines)


def gallery_info(gallery: PathLike) -> GalleryInfo:
    """Describe a gallery.

    Args:
        gallery: Its folder.

    Returns:
        Its model, its classes with their sizes, and its threshold.
    """
    return Store(gallery).read(describe)


def describe(snapshot: Snapshot) -> GalleryInfo:
    facts = snapshot.facts
    images, _ = count_images_and_classes(snapshot.db)
    return GalleryInfo(
        model=facts["name"],
        weights_hash=facts["model"]["weights_hash"],
        dimensions=facts["dimensions"],
        images=images,
        classes=dict(snapshot.db.execute("SELECT label, count FROM classes ORDER BY label")),
        threshold=facts["threshold"],
        precision=" and ".join(facts["variants"]),
        threshold_basis=facts["threshold_basis"],
    )


def count_images_and_classes(db: sqlite3.Connection) -> tuple[int, int]:
    return db.execute("SELECT (SELECT count(*) FROM images), count(*) FROM classes").fetchone()
