"""Columns such as `patient` or `lesion_id`, which say that several images show one object."""

import functools
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from trunkhub.data.listing import Listing
from trunkhub.data.sources.options import NONE, UnclearDataError

_OBJECTS = (
    *("patient", "lesion", "subject", "participant", "person", "individual", "animal", "plant"),
    *("case", "study", "exam", "visit", "series", "specimen", "sample", "slide", "session"),
    *("video", "clip", "sequence", "burst", "track", "object", "item", "part", "serial"),
)
_NUMBERED = "(id|uid|no|nr|num|number|name|code)"
_FEWEST_GROUPS = 5  # fewer values are more likely kinds of things than single things


@functools.lru_cache(maxsize=1024)
def is_identifier(heading: str) -> bool:
    """Tell a heading that names an object, or that ends in the word ID."""
    ends_in_id = re.search(r"[\s_.-](?i:u?id)$|[a-z](U?ID|Id)$", heading.strip())
    return _names_an_object(heading) or ends_in_id is not None


def _names_an_object(heading: str) -> bool:
    letters = re.sub(r"[\W_]", "", heading.casefold())
    return re.fullmatch(f"({'|'.join(_OBJECTS)}){_NUMBERED}?", letters) is not None


def with_groups(listing: Listing, group: str | None) -> Listing:
    """Take the groups from an identifier whose values repeat, unless the source states its own.

    Raises:
        UnclearDataError: If an identifier repeats, but it is not clear that it names objects.
    """
    if group == NONE:
        return replace(listing, groups=None)
    if _has_values(listing.groups) or not _has_values(listing.labels):
        return listing
    repeating = {
        heading: values
        for heading, values in listing.identifiers.items()
        if _could_group(values, listing.labels)
    }
    if not repeating:
        return listing
    objects = {name: values for name, values in repeating.items() if _names_an_object(name)}
    for heading, values in objects.items():
        # A patient holds whole lesions, so a split that keeps patients whole keeps both.
        holds_others = all(_determines(other, values) for other in objects.values())
        if holds_others and _count(values) >= _FEWEST_GROUPS:
            note = f"Images with the same {heading} form a group."
            return replace(listing, groups=values, notes=(*listing.notes, note))
    choices = {
        f"::group={heading}": f"keeps each of its {_count(values):,} values on one side of a split"
        for heading, values in repeating.items()
    }
    choices[f"::group={NONE}"] = "takes no groups from the columns"
    raise UnclearDataError(
        f"the values of {' and '.join(repeating)} repeat, so several images may show one object",
        choices,
    )


def _has_values(column: pa.Array | None) -> bool:
    return column is not None and column.null_count < len(column)


def _count(values: pa.Array) -> int:
    return pc.count_distinct(values).as_py()


def _could_group(values: pa.Array, labels: pa.Array) -> bool:
    """A column that the label determines, such as `species_id`, only names the classes again."""
    repeats = 1 < _count(values) < len(values) - values.null_count
    known = pc.and_(values.is_valid(), labels.is_valid())
    return repeats and not _determines(labels.filter(known), values.filter(known))


def _determines(fine: pa.Array, coarse: pa.Array) -> bool:
    """Tell whether rows that share a value in `fine` always share one in `coarse`."""
    pairs = pa.table({"fine": fine, "coarse": coarse}).filter(fine.is_valid())
    distinct = pairs.group_by(["fine", "coarse"]).aggregate([])
    return len(distinct) == len(pc.unique(distinct["fine"]))
