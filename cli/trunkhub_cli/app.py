"""The entry point: gathers the commands and turns errors into exit codes."""

import signal
import sys
from typing import Annotated

import typer

from trunkhub.errors import InputError, TrunkhubError, describe_os_error
from trunkhub_cli.arguments import echo
from trunkhub_cli.commands import data, evaluate, export, hub, serve, train

# Plain help, because rendering it with rich would double the start-up time.
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for group in (train, serve, export, evaluate, hub, data):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        from trunkhub import __version__

        echo(__version__)
        raise typer.Exit


@app.callback()
def _start(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Log only warnings.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit, use, evaluate and publish image backbones. Start with 'trunkhub fit photos'."""
    import logging

    from trunkhub.console import show_logs

    show_logs(logging.WARNING if quiet else logging.INFO)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2 and any other failure with 1."""
    # As an exception, it lets each writer remove its draft.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments, prog_name="trunkhub")
    except TrunkhubError as error:
        echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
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
        signal.signal(signal.SIGTERM, before)
