"""Recipes as text."""

import json
import textwrap
from collections.abc import Iterator

import yaml

from trunkhub.core.files import PathLike
from trunkhub.core.options import Options
from trunkhub_train.recipes.files import BUNDLED, find_file
from trunkhub_train.recipes.loading import load_recipe
from trunkhub_train.recipes.schema import Recipe


def to_yaml(recipe: Recipe) -> str:
    """Write out every option, so that the file means the same if a default changes."""
    options = recipe.model_dump(mode="json")
    return yaml.safe_dump(options, sort_keys=False, allow_unicode=True, default_flow_style=None)


def show_recipe(recipe: PathLike, *, all_options: bool = False) -> str:
    """Show a recipe as YAML.

    Args:
        recipe: A bundled recipe's name or a YAML file.
        all_options: Give every option's value and meaning, in place of the recipe's file.

    Returns:
        The text.
    """
    loaded = load_recipe(recipe)
    if all_options:
        return "".join(f"{line}\n" for line in _explained(loaded))
    content = find_file(recipe, "recipe", BUNDLED).read_bytes()
    return content.decode(json.detect_encoding(content))


def _explained(options: Options, indent: str = "") -> Iterator[str]:
    plain = options.model_dump(mode="json")
    for key, field in type(options).model_fields.items():
        for line in textwrap.wrap(" ".join((field.description or "").split()), 96):
            yield f"{indent}# {line}"
        value = getattr(options, key)
        if isinstance(value, Options):
            yield f"{indent}{key}:"
            yield from _explained(value, indent + "  ")
        else:
            yield f"{indent}{key}: {json.dumps(plain[key], ensure_ascii=False)}"
