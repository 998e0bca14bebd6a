"""The `clustersim` program and its commands."""

from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from clustersim.cli.command import Command

# Each is a module of this package, with a function of the same name.
COMMANDS = (
    "run",
    "collective",
    "compare",
    "colocate",
    "search",
    "sensitivity",
    "diagnose",
    "campaign",
    "measure",
    "calibrate",
    "convert",
    "list",
    "show",
)


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    # Plain help and plain tracebacks, which also keep rich from being imported.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_clustersim)
    for name in commands:
        module = import_module(f"clustersim.cli.{name}")
        app.command(name, cls=Command)(getattr(module, "list_" if name == "list" else name))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"clustersim {version('clustersim')}")
        raise typer.Exit


def _clustersim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Simulate what happens when a training job runs on a cluster.

    \b
    Examples:
      clustersim list
      clustersim run llama3-70b --plot step.png
      clustersim show llama3-70b > my.yaml
    """
