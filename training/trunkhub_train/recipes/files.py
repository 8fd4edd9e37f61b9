"""Finding and parsing the YAML files that recipes and studies are written in."""

import os
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from trunkhub.core.errors import InputError, first_line, suggest
from trunkhub.core.files import PathLike
from trunkhub.formats.versions import check_format

BUNDLED = Path(__file__).parent


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, which would otherwise silently drop the first value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for index, key in enumerate(keys):
            if key.value in [earlier.value for earlier in keys[:index]]:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is given twice", key.start_mark
                )
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: Any) -> int:
        return int(node.value) if node.value.isdigit() else self.construct_yaml_int(node)


# YAML 1.1 reads 1e-3 as text, and 010 as 8.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?[0-9.]*[0-9]\.?[eE][-+]?[0-9]+$"),
    list("-+.0123456789"),
)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where} is not valid YAML in UTF-8: {first_line(error)}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file of `key: value` lines."""
    try:
        content = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {first_line(error)}") from error
    if not isinstance(content, dict):
        fault = "is empty" if content is None else "is not a mapping"
        raise InputError(f"{path} {fault}; it should hold lines of the form 'key: value'")
    return {str(key): value for key, value in content.items()}


def bundled_names(folder: Path) -> list[str]:
    """List a folder's files. Those that start with an underscore are only there to be extended."""
    return sorted(path.stem for path in folder.glob("[!_]*.yaml"))


def find_file(name: PathLike, kind: str, folder: Path, beside: Path = Path()) -> Path:
    """Return the bundled file of a name, or else the file at a path relative to `beside`."""
    text = os.fspath(name)
    if re.fullmatch(r"[\w-]+", text) and (folder / f"{text}.yaml").is_file():
        return folder / f"{text}.yaml"
    path = beside / Path(text).expanduser()
    if path.is_file():
        return path
    if path.is_dir() or Path(text).suffix or os.sep in text:
        raise InputError(f"no such {kind}: {path} is not a file")
    raise InputError(f"unknown {kind} {text!r}; {suggest(text, bundled_names(folder))}")


def read_lineage(
    path: Path, kind: str, folder: Path, format: int
) -> list[tuple[Path, dict[str, Any]]]:
    """Read a file and all that it says it will `extend`, the most remote first."""
    lineage: list[tuple[Path, dict[str, Any]]] = []
    while not any(path.samefile(seen) for seen, _ in lineage):
        content = read_yaml(path)
        check_format(content.get("format", format), format, f"the {kind} {path}")
        lineage.insert(0, (path, content))
        parent = content.pop("extend", None)
        if parent is None:
            return lineage
        path = find_file(str(parent), kind, folder, path.parent)
    raise InputError(f"the {kind} {path} extends itself")


def bundled_origin(recipe: PathLike, format: int) -> str | None:
    """Name the bundled recipe that a recipe is, or else the nearest that it extends."""
    lineage = read_lineage(find_file(recipe, "recipe", BUNDLED), "recipe", BUNDLED, format)
    return next((file.stem for file, _ in reversed(lineage) if file.parent == BUNDLED), None)


def list_recipes() -> dict[str, str]:
    """List the bundled recipes.

    Returns:
        Each recipe's description, by its name.
    """
    names = bundled_names(BUNDLED)
    return {name: read_yaml(BUNDLED / f"{name}.yaml")["description"] for name in names}
