"""The `clustersim` program: its commands, and how a failure becomes a message and an exit status."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from clustersim.cli.options import record_once
from clustersim.engine.record import DeadlockError
from clustersim.report.wording import printable
from clustersim.spec.errors import InputError

# The module of this package that has each command's function.
COMMANDS = {
    "run": "run",
    "collective": "collective",
    "colocate": "colocate",
    **dict.fromkeys(("compare", "search", "sensitivity", "diagnose", "campaign"), "studies"),
    **dict.fromkeys(("measure", "calibrate"), "calibration"),
    **dict.fromkeys(("convert", "list", "show"), "files"),
}
BAD_INPUT = 2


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
        module = import_module(f"clustersim.cli.{COMMANDS[name]}")
        app.command(name, cls=_Command)(getattr(module, "list_" if name == "list" else name))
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


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _exiting_cleanly():
            self._refuse_conflicting_repeats(args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _exiting_cleanly():
            return super().invoke(ctx)

    def _refuse_conflicting_repeats(self, args: list[str]) -> None:
        """Left alone, `--gpus 8 --gpus 16` would silently mean 16."""
        options = [each for each in self.params if isinstance(each, TyperOption) and not each.is_flag]
        by_name = {name: option for option in options for name in option.opts}
        given: dict[str, str] = {}
        words = iter(args)
        for word in words:
            name, equals, value = word.partition("=")
            if option := by_name.get(name):
                value = value if equals else next(words, "")
                if not option.multiple:
                    record_once(given, name, value, name)


@contextmanager
def _exiting_cleanly() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except (InputError, DeadlockError) as error:
        lines = map(printable, str(error).split("\n"))
        typer.echo("error: " + "\n".join(lines), err=True)
        raise typer.Exit(BAD_INPUT) from None
    except BrokenPipeError:
        # The reader has what it wanted. Python flushes once more as it exits, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None
