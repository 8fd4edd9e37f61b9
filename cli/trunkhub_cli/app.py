"""The entry point: gathers the commands and turns errors into exit codes."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from trunkhub.core.errors import InputError, TrunkhubError, describe_os_error, on_command_line
from trunkhub_cli.arguments import echo

_MODULES = ("train", "serve", "export", "embed", "evaluate", "hub", "data")
"""Those of `trunkhub_cli.commands`, in the order of the help."""
_SERVING_COMMANDS = ("predict", "search", "serve", "gallery")
_RUNTIME_COMMANDS = (*_SERVING_COMMANDS, "embed", "doctor")
_RUNTIME_HELP = "Predict, search, embed and serve with ONNX files and galleries."


def __getattr__(name: str) -> typer.Typer:
    """Give the manual and the tests `app`, with every command, only when they ask for it."""
    if name != "app":
        raise AttributeError(name)
    return _gather(_MODULES)


def _gather(modules: Sequence[str], description: str | None = None) -> typer.Typer:
    # Plain help, because rendering it with rich would double the start-up time.
    app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(help=description)(_start)
    for module in modules:
        app.add_typer(import_module(f"trunkhub_cli.commands.{module}").app)
    return app


def _app_for(arguments: Sequence[str]) -> typer.Typer:
    """Gather only the commands that these arguments can need, and that this installation has."""
    command = next((word for word in arguments if not word.startswith("-")), None)
    if command in _SERVING_COMMANDS:
        return _gather(["serve"])

    from trunkhub_export.installation import INSTALL_THE_WHOLE, RUNTIME, is_runtime_alone

    if not is_runtime_alone():
        return _gather(_MODULES)
    if command not in (None, *_RUNTIME_COMMANDS):
        raise InputError(
            f"{RUNTIME} has only the commands {', '.join(_RUNTIME_COMMANDS)}, and not "
            f"{command!r}; for the others {INSTALL_THE_WHOLE}"
        )
    return _gather(["serve", "embed"], _RUNTIME_HELP)


def _print_version(asked: bool) -> None:
    if asked:
        from trunkhub import __version__

        echo(__version__)
        raise typer.Exit


def _start(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Log only warnings.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit, use, evaluate and publish image backbones. Start with 'trunkhub fit photos'."""
    import logging

    from trunkhub.core.console import show_logs

    show_logs(logging.WARNING if quiet else logging.INFO)


@on_command_line()
def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2 and any other failure with 1."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Imports make many objects and little garbage, and an exit need collect none.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)

    # SIGTERM becomes an exception, so that each writer can remove its temporary file.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _app_for(arguments)(arguments, prog_name="trunkhub")
    except TrunkhubError as error:
        echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        from trunkhub_export.installation import explain_missing, is_runtime_alone

        if not (error.name and is_runtime_alone()):
            raise
        echo(f"error: {explain_missing(error.name)}", err=True)
        sys.exit(2)
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise
        # Only a name from the file system or the command line is text that UTF-8 cannot hold.
        around = error.object[max(0, error.start - 30) : error.end + 30]
        echo(f"error: a name in {around!r} is not UTF-8; rename it", err=True)
        sys.exit(2)
    except OSError as error:
        echo(f"error: {describe_os_error(error)}", err=True)
        sys.exit(1)
    except MemoryError as error:
        echo(f"error: out of memory ({error}); use fewer images or classes", err=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
