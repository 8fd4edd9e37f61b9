"""Keyword options that are declared once, for a Python function and for its command.

A declaration is a `TypedDict`. Each field is annotated with a `Keyword`, and its docstring is its
help. `trunkhub --help` imports these declarations, so they import no library.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T", bound=Mapping[str, Any])


class Keyword(NamedTuple):
    default: Any
    flag: str | None = None
    """The flag, if it is not the field's name. Spaces separate several spellings."""
    metavar: str | None = None
    cli_type: Any = None
    """What the command line takes, if not the field's own type."""


def keywords_of(declaration: type) -> dict[str, Keyword]:
    return {name: hint.__metadata__[0] for name, hint in declaration.__annotations__.items()}


def with_defaults(declaration: type[T], given: T) -> T:
    """Fill in the options that were left out, and refuse unknown ones as a signature would."""
    defaults = {name: keyword.default for name, keyword in keywords_of(declaration).items()}
    unknown = given.keys() - defaults.keys()
    if unknown:
        raise TypeError(f"got an unexpected keyword argument {next(iter(unknown))!r}")
    return cast(T, {**defaults, **given})
