"""Labels that are no class: those that stand for no label, and those that list several."""

import re

from trunkhub.data.listing import NO_SPLIT, Listing
from trunkhub.data.names import Names
from trunkhub.data.sources.options import NO_LABELS, SourceOptions, UnclearDataError

_NO_LABEL = re.compile(
    r"(no|not|to)label(s|l?ed)?|un(labell?ed|annotated|classified|categori[sz]ed|sorted)"
)
# What a spreadsheet shows where its formula, such as the look-up of a label, has failed.
_FORMULA_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
# What people and pandas write for a missing value. `NA` and `None` are classes too often.
_MISSING = {"N/A", "n/a", "NaN", "nan", "<NA>"}


def placeholders_among(names: set[str]) -> set[str]:
    """Return the names, such as `no_label`, under which tools keep images that have no class."""
    placeholders = {
        name for name in names if _NO_LABEL.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    }
    if any(re.search(r"(^|[\W_])label$", name.lower()) for name in names - placeholders):
        # Beside `torn_label`, `no_label` is what is wrong with the bottle.
        return {name for name in placeholders if not name.lower().startswith("no")}
    return placeholders


def with_one_label_each(listing: Listing, options: SourceOptions, source: object) -> Listing:
    """Settle the labels of a source with columns, whose cells may hold anything.

    Raises:
        UnclearDataError: If an image has several labels, and `::multilabel` is not given.
    """
    names = set(listing.labels.distinct)
    no_classes = placeholders_among(names) | _FORMULA_ERRORS | _MISSING
    unused = listing.labels.matching(no_classes.__contains__)
    several = listing.labels.matching(lambda name: _lists_several(name, names))
    if several.any() and options.multilabel is None:
        row = int(several.argmax())
        raise UnclearDataError(
            f"{source} gives {several.sum():,} images several labels, such as "
            f"{listing.labels[row]!r} for {listing.paths[row]}, and a model here learns one",
            {
                "::multilabel=combine": "makes a class of each combination",
                "::multilabel=skip": "trains on and scores the other images",
                "::label=COLUMN": "takes the classes from one column",
                **NO_LABELS,
            },
        )
    if several.any() and options.multilabel == "skip":
        unused |= several
        listing = listing.with_note(f"{several.sum():,} images with several labels are not used.")
    labels: Names = listing.labels.replaced(unused, None)
    return listing.with_columns(label=labels, split=listing.splits.replaced(unused, NO_SPLIT))


def _lists_several(label: str, labels: set[str]) -> bool:
    """A comma or a space is common within one name, so there the parts must be labels too."""
    parts = [part for part in re.split(r"\s*[,;|]\s*", label) if part]
    if len(parts) > 1 and (re.search(r"^\[|[;|]", label) or labels.intersection(parts)):
        return True
    words = label.split()
    return len(words) > 1 and labels.issuperset(words)
