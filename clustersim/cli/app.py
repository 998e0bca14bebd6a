"""The `clustersim` program and its commands."""

import io
import signal
import sys
from typing import Annotated

import typer

from clustersim.cli.calibrate import calibrate
from clustersim.cli.campaign import campaign
from clustersim.cli.collective import collective
from clustersim.cli.command import Command
from clustersim.cli.compare import compare
from clustersim.cli.convert import convert
from clustersim.cli.diagnose import diagnose
from clustersim.cli.list import list_
from clustersim.cli.measure import measure
from clustersim.cli.run import run
from clustersim.cli.search import search
from clustersim.cli.sensitivity import sensitivity
from clustersim.cli.show import show

# Plain help and plain tracebacks, which also keep rich from being imported.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", cls=Command)(run)
app.command("collective", cls=Command)(collective)
app.command("compare", cls=Command)(compare)
app.command("search", cls=Command)(search)
app.command("sensitivity", cls=Command)(sensitivity)
app.command("diagnose", cls=Command)(diagnose)
app.command("campaign", cls=Command)(campaign)
app.command("measure", cls=Command)(measure)
app.command("calibrate", cls=Command)(calibrate)
app.command("convert", cls=Command)(convert)
app.command("list", cls=Command)(list_)
app.command("show", cls=Command)(show)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"clustersim {version('clustersim')}")
        raise typer.Exit


@app.callback()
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


def main() -> None:
    # Unwinding, rather than dying on the spot, removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not suit the terminal's encoding
    app(prog_name="clustersim")
