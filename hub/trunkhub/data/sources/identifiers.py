"""Columns such as `patient` or `lesion_id`, which say that several images show one object."""

import functools
import re

from trunkhub.data.listing import IDENTIFIER, Listing
from trunkhub.data.names import Names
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
    return names_an_object(heading) or ends_in_id is not None


def names_an_object(heading: str) -> bool:
    """Tell a heading such as `patient` or `Lesion ID`."""
    letters = re.sub(r"[\W_]", "", heading.casefold())
    return re.fullmatch(f"({'|'.join(_OBJECTS)}){_NUMBERED}?", letters) is not None


def with_groups(listing: Listing, group: str | None) -> Listing:
    """Take the groups from an identifier whose values repeat, unless the source states its own.

    Raises:
        UnclearDataError: If an identifier repeats, but it is not clear that it names objects.
    """
    if group == NONE:
        return listing.with_columns(group=Names.repeated(None, len(listing.paths)))
    if listing.column("group").distinct or not listing.labels.distinct:
        return listing
    # A column that the label determines, such as `species_id`, only names the classes again.
    repeating = {
        heading: values
        for heading, values in listing.columns_under(IDENTIFIER).items()
        if values.repeats() and not listing.labels.determines(values)
    }
    if not repeating:
        return listing
    objects = {name: values for name, values in repeating.items() if names_an_object(name)}
    for heading, values in objects.items():
        # A patient holds whole lesions, so a split that keeps patients whole keeps both.
        holds_others = all(other.determines(values) for other in objects.values())
        if holds_others and len(values.distinct) >= _FEWEST_GROUPS:
            note = f"Images with the same {heading} form a group."
            return listing.with_columns(group=values).with_note(note)
    choices = {
        f"::group={heading}": f"keeps its {len(values.distinct):,} groups whole"
        for heading, values in repeating.items()
    }
    choices[f"::group={NONE}"] = "takes no groups from the columns"
    raise UnclearDataError(
        f"the values of {' and '.join(repeating)} repeat, so several images may show one object",
        choices,
    )
