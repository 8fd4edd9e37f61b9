"""Run one benchmark, print its table, write it as JSON, and exit with 1 if a target is missed.

    python -m benchmarks                      lists them
    python -m benchmarks NAME --help          shows its peer, its target and its options
    python -m benchmarks NAME ... [--store]   runs it; --store renews its table in the manual

A benchmark is a module in this folder with a `PEER`, a `TARGET` and a function `measure`. That
takes a `Report` to fill, and its other parameters are the benchmark's options.
"""

import ast
import inspect
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.common.report import RESULTS, Report

FOLDER = Path(__file__).parent
NAMES = sorted(file.stem for file in FOLDER.glob("[!_]*.py"))


def command_for(name: str) -> typer.Typer:
    benchmark = import_module(f"benchmarks.{name}")

    def run(
        json: Annotated[Path | None, typer.Option(help="The result; by default NAME.json.")] = None,
        store: Annotated[bool, typer.Option("--store", help="Write the manual's result.")] = False,
        scratch: Annotated[Path | None, typer.Option(help="Keep and reuse work here.")] = None,
        **options: Any,
    ) -> None:
        with tempfile.TemporaryDirectory() as temporary:
            report = Report(benchmark.PEER, benchmark.TARGET, scratch or Path(temporary))
            report.scratch.mkdir(parents=True, exist_ok=True)
            benchmark.measure(report, **options)
        print(f"\n{report}")
        report.write(RESULTS / f"{name}.json" if store else json or Path(f"{name}.json"))
        if not all(report.checks.values()):
            raise typer.Exit(1)

    # Typer reads a command's options from its signature.
    _, *own_options = inspect.signature(benchmark.measure).parameters.values()
    *shared_options, _ = inspect.signature(run).parameters.values()
    run.__signature__ = inspect.Signature([*own_options, *shared_options])
    run.__doc__ = f"{benchmark.__doc__}\n\nPeer: {benchmark.PEER}\n\nTarget: {benchmark.TARGET}"

    command = typer.Typer(add_completion=False, rich_markup_mode=None)
    command.command()(run)
    return command


def print_list() -> None:
    for name in NAMES:
        # Reading the source is quick, whereas importing every benchmark would need every peer.
        description = ast.get_docstring(ast.parse((FOLDER / f"{name}.py").read_text("utf-8")))
        print(f"{name:<20}{description.splitlines()[0]}")


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        print_list()
        return
    name, *options = arguments
    if name not in NAMES:
        print(f"no benchmark is called {name!r}; choose from {', '.join(NAMES)}", file=sys.stderr)
        sys.exit(2)
    command_for(name)(options, prog_name=f"python -m benchmarks {name}")


if __name__ == "__main__":
    main(sys.argv[1:])
