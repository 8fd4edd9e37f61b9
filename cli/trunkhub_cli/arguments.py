"""What several commands share: arguments, and printing."""

import ast
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import typer

from trunkhub.core import hardware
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
    body: Any = ast.parse(inspect.getsource(declaration)).body[0]
    pairs = [pair for pair in pairwise(body.body) if isinstance(pair[0], ast.AnnAssign)]
    helps = {field.target.id: " ".join(text.value.value.split()) for field, text in pairs}
    flags = []
    for name, keyword in keywords_of(declaration).items():
        flag = keyword.flag or f"--{name.replace('_', '-')}"
        flag += f"/--no-{flag[2:]}" if keyword.default is True else ""
        option = typer.Option(flag, metavar=keyword.metavar, help=helps[name].replace("`", "'"))
        kind = keyword.cli_type or declaration.__annotations__[name].__origin__
        parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=keyword.default)
        flags.append(parameter.replace(annotation=Annotated[kind, option]))

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *flags])
        return command

    return decorate
