"""From a recipe's name or file, and overrides, to checked options."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trunkhub.core.errors import InputError, suggest
from trunkhub.core.files import PathLike
from trunkhub.core.options import Options, describe
from trunkhub.formats.versions import check_format
from trunkhub_train.methods.registry import method_class
from trunkhub_train.recipes.files import BUNDLED, find_file, parse_yaml, read_lineage
from trunkhub_train.recipes.renamed_keys import with_current_keys
from trunkhub_train.recipes.schema import FORMAT, Recipe

Overrides = Iterable[str] | Mapping[str, Any]
Tree = dict[str, Any]

_SECTIONS: dict[str, type[Options]] = {
    key: type(field.default)
    for key, field in Recipe.model_fields.items()
    if isinstance(field.default, Options)
}
_TEXT_KEYS = ("init", "arch", "description")


def load_recipe(recipe: PathLike | Recipe, overrides: Overrides = ()) -> Recipe:
    """Load a recipe and apply overrides.

    Args:
        recipe: A bundled recipe's name, a YAML file or a loaded recipe.
        overrides: `KEY=VALUE` strings or a mapping. A dot reaches into a section: `optimizer.lr`.

    Returns:
        The checked options.
    """
    if isinstance(recipe, Recipe):
        tree = recipe.model_dump(mode="json")
    else:
        tree = _read(find_file(recipe, "recipe", BUNDLED))
    return validate(_merge(tree, _layer(parse_overrides(overrides), Path())))


def parse_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return [
            (key, os.fspath(value) if isinstance(value, os.PathLike) else value)
            for key, value in overrides.items()
        ]
    pairs = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals and text):
            raise InputError(f"{override!r} is not of the form KEY=VALUE, such as epochs=10")
        is_text = key in _TEXT_KEYS and text != "null"
        pairs.append((key, text if is_text else parse_yaml(text, f"the value of {key}")))
    return pairs


def validate(tree: Tree) -> Recipe:
    """Check a whole recipe that is given as plain values."""
    check_format(tree.get("format", FORMAT), FORMAT, "the recipe")
    method = {"name": "ce", **tree.get("method", {})}
    options = method_class(str(method["name"])).Options
    _refuse_unknown_keys(tree, {**_SECTIONS, "method": options})
    try:
        chosen = options.model_validate(method)
    except ValidationError as error:
        raise InputError(f"bad recipe option {describe(error, within='method')}") from error
    try:
        return Recipe.model_validate({**tree, "method": chosen})
    except ValidationError as error:
        raise InputError(f"bad recipe option {describe(error)}") from error


def _read(path: Path) -> Tree:
    tree: Tree = {}
    for file, content in read_lineage(path, "recipe", BUNDLED, FORMAT):
        tree.pop("description", None)
        tree = _merge(tree, _layer(content.items(), file.parent))
    return tree


def _layer(pairs: Iterable[tuple[str, Any]], beside: Path) -> Tree:
    """Nest dotted keys, read `cdl: uni` as `cdl: {name: uni}`, and anchor a method's file."""
    layer: Tree = {}
    for dotted, value in pairs:
        key, _, inner = dotted.partition(".")
        if key not in _SECTIONS and key != "model_args":
            layer[dotted] = value
            continue
        if inner:
            value = {inner: value}
        elif key == "cdl" and (value is None or value is False):
            value = {"name": "none"}
        elif isinstance(value, str) and key in _SECTIONS and "name" in _SECTIONS[key].model_fields:
            value = {"name": value}
        elif not isinstance(value, dict | None):
            example = next(iter(_SECTIONS[key].model_fields)) if key in _SECTIONS else "drop_rate"
            raise InputError(f"{key} is a section; set an option in it, such as {key}.{example}")
        options = {str(name): option for name, option in (value or {}).items()}
        layer[key] = layer.get(key, {}) | options

    # A method's file is named from the recipe that names it, wherever the command runs.
    file, _, class_name = str(layer.get("method", {}).get("name")).rpartition(":")
    if file.endswith(".py"):
        layer["method"]["name"] = f"{(beside / Path(file).expanduser()).resolve()}:{class_name}"
    return with_current_keys(layer)


def _merge(base: Tree, layer: Tree) -> Tree:
    """Lay one recipe over another. Options do not outlive the model or method that they are for."""
    base = dict(base)
    names_a_model = layer.get("arch") is not None or layer.get("init") is not None
    if names_a_model:
        for key in ("arch", "init", "model_args"):
            base.pop(key, None)
    if layer.get("arch") is not None:  # Random weights leave nothing to freeze or to average with.
        for key in ("freeze", "freeze_norms", "cached_views", "init_weight"):
            base.pop(key, None)
    name = layer.get("method", {}).get("name")
    if name and name != base.get("method", {}).get("name"):
        base.pop("method", None)
    for key, value in layer.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = {**base[key], **value} if both_sections else value
    return base


def _refuse_unknown_keys(tree: Tree, sections: dict[str, type[Options]]) -> None:
    nested = [f"{key}.{inner}" for key, kind in sections.items() for inner in kind.model_fields]
    known = [*Recipe.model_fields, *nested]
    given = [*tree, *(f"{key}.{inner}" for key in sections for inner in tree.get(key, {}))]
    for key in given:
        if key in known:
            continue
        last = key.rpartition(".")[2]
        elsewhere = [name for name in known if name.rpartition(".")[2] == last]
        if elsewhere:
            remedy = f"did you mean {' or '.join(map(repr, elsewhere))}?"
        else:
            remedy = suggest(
                key, [*known, "extend"], "'trunkhub recipes NAME --all' lists the keys"
            )
        raise InputError(f"unknown recipe key {key!r}; {remedy}")
