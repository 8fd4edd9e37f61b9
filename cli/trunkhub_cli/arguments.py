"""What several commands share: arguments, and printing."""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import typer

from trunkhub.core import hardware
from trunkhub.core.errors import flag_of
from trunkhub.core.keywords import keywords_of
from trunkhub.core.text import escaped

Command = TypeVar("Command", bound=Callable[..., None])

MODEL_HELP = (
    "A catalog or timm name, the Hub's owner/name, a model or run folder, or an exported file."
)
DATA_HELP = "A folder, manifest or shards, a known data set's name, hf:owner/name, or 'sample'."

Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
DataArgument = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
Data = Annotated[str, typer.Option("--data", metavar="DATA", help=DATA_HELP, show_default=False)]
Device = Annotated[hardware.Device, typer.Option(help="Where to compute; 'auto' prefers a GPU.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def echo(message: object, *, nl: bool = True, err: bool = False) -> None:
    """Print text that may hold users' names."""
    typer.echo(escaped(str(message)), nl=nl, err=err)


def with_options(declaration: type) -> Callable[[Command], Command]:
    """Give a command a flag for each field of the `TypedDict` that its `**options` unpack."""
    helps = _help_texts(declaration.__module__)[declaration.__name__]
    flags = []
    for name, keyword in keywords_of(declaration).items():
        spellings = (keyword.flag or flag_of(name)).split()
        if keyword.default is True:
            # An option that is on by default needs a --no-... flag to turn it off.
            spellings[0] += f"/--no-{spellings[0].removeprefix('--')}"
        option = typer.Option(*spellings, metavar=keyword.metavar, help=helps[name])
        kind = keyword.cli_type or declaration.__annotations__[name].__origin__
        parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=keyword.default)
        flags.append(parameter.replace(annotation=Annotated[kind, option]))

    def decorate(command: Any) -> Any:
        # Typer reads the signature, so the flags take the place of `**options` in it.
        *arguments, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*arguments, *flags])
        return command

    return decorate


@cache
def _help_texts(module: str) -> dict[str, dict[str, str]]:
    """Return the docstring of each field of each class. Python keeps those only in the source."""
    texts: dict[str, dict[str, str]] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if not isinstance(node, ast.ClassDef):
            continue
        inherited = texts.get(ast.unparse(node.bases[0]), {})
        texts[node.name] = dict(inherited)
        for field, following in pairwise(node.body):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                words = ast.literal_eval(following.value).replace("`", "'").split()
                texts[node.name][ast.unparse(field.target)] = " ".join(words)
    return texts
