"""The keys that stored recipes may have under an earlier name."""

from typing import Any

# The section, the first name and today's name.
_RENAMED = (("schedule", "floor", "min_lr_ratio"), ("validation", "release", "keep"))


def with_current_keys(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return the plain values of a recipe, as it was read, under today's names."""
    for section, first, current in _RENAMED:
        recipe = _rename(recipe, section, first, current)
    return recipe


def with_first_keys(recipe: dict[str, Any]) -> dict[str, Any]:
    """The inverse. A study names its runs by these, so that a new name renames no run."""
    for section, first, current in _RENAMED:
        recipe = _rename(recipe, section, current, first)
    return recipe


def _rename(recipe: dict[str, Any], section: str, old: str, new: str) -> dict[str, Any]:
    options = recipe.get(section)
    if not isinstance(options, dict):
        return recipe
    renamed = {new if key == old else key: value for key, value in options.items()}
    return recipe | {section: renamed}
