"""The `clustersim` program: its commands, and how a failure becomes a message and an exit status."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any, get_args, get_type_hints

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from clustersim.cli import CLOSED, FAILED, say
from clustersim.cli.options import record_once
from clustersim.engine.record import DeadlockError
from clustersim.formats.text import OverwriteError, protecting_inputs
from clustersim.report.html import made_by
from clustersim.report.wording import printable
from clustersim.spec.errors import InputError, did_you_mean, reason_for, require

# The module of this package that has each command's function.
COMMANDS = {
    "run": "run",
    "collective": "collective",
    "colocate": "colocate",
    **dict.fromkeys(("compare", "search", "sensitivity"), "studies"),
    **dict.fromkeys(("diagnose", "replay"), "traces"),
    "campaign": "campaign",
    "budget": "budget",
    "serve": "serve",
    **dict.fromkeys(("measure", "calibrate"), "calibration"),
    **dict.fromkeys(("convert", "list", "show"), "files"),
}
BAD_INPUT = 2

_USAGE_ERROR: Any = typer.BadParameter.__base__  # Click's UsageError, which Typer does not export
_OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_EXPECTED = {int: "a whole number, such as 8", float: "a number, such as 1.5"}


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    # Plain help and plain tracebacks, which also keep rich from being imported.
    app = typer.Typer(
        cls=_Program,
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


class _Program(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _exiting_cleanly():
            if args and args[0] not in (*COMMANDS, "--", "-h", "--help", "--version"):
                raise InputError(args[0], f"is not a command; {did_you_mean(args[0], COMMANDS)}")
            ctx.meta["typed"] = ("clustersim", *args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _exiting_cleanly(), protecting_inputs(), made_by(ctx.meta["typed"]):
            return super().invoke(ctx)


class _Command(TyperCommand):
    """Says what is wrong with a command line in our words, not Typer's."""

    allow_extra_args = True  # to be refused here

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self._values_given(ctx, args)
        try:
            extra = super().parse_args(ctx, args)
        except _USAGE_ERROR as failure:
            raise self._explain(ctx, failure, given) from None
        require(not extra, " ".join(extra), f"belongs to no option; see {ctx.command_path} --help")
        return extra

    def _values_given(self, ctx: Any, args: list[str]) -> dict[str, str]:
        """By each option's first name. Left alone, `--gpus 8 --gpus 16` would silently mean 16."""
        options = [
            each for each in self.get_params(ctx) if isinstance(each, TyperOption) and not each.is_flag
        ]
        by_name = {name: option for option in options for name in option.opts}
        given: dict[str, str] = {}
        words = iter(args)
        for word in words:
            name, equals, joined = word.partition("=")
            if option := by_name.get(name):
                if (value := joined if equals else next(words, None)) is None:
                    raise InputError(name, f"needs a value, as in {name} {option.metavar or 'VALUE'}")
                if not option.multiple:
                    record_once(given, option.opts[0], value, name)
        return given

    def _explain(self, ctx: Any, failure: Any, given: dict[str, str]) -> InputError:
        see_help = f"see {ctx.command_path} --help"
        if name := getattr(failure, "option_name", None):
            known = [each for param in self.get_params(ctx) for each in param.opts if each.startswith("-")]
            if name in known:
                return InputError(name, "takes no value; give it alone")
            return InputError(name, f"is not an option of {self.name}; {did_you_mean(name, known)}")
        if (param := getattr(failure, "param", None)) is None:
            return InputError("", f"cannot read these arguments; {see_help}")
        name = param.opts[0] if isinstance(param, TyperOption) else param.metavar
        if type(failure).__name__ == "MissingParameter":
            return InputError(name, f"is missing; {see_help}")
        kind = get_type_hints(self.callback)[param.name]
        kinds = (kind, *get_args(kind))
        words = [each for each in kinds if isinstance(each, str)]
        choices = " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "another value"
        expected = next((_EXPECTED[each] for each in kinds if each in _EXPECTED), choices)
        return InputError(name, f"must be {expected}" + (f", not {given[name]!r}" if name in given else ""))


@contextmanager
def _exiting_cleanly() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except (InputError, OverwriteError, DeadlockError) as error:
        say("error: " + "\n".join(map(printable, str(error).split("\n"))))
        raise typer.Exit(BAD_INPUT) from None
    except OSError as failure:
        if failure.errno == errno.ENOMEM:
            raise MemoryError from None
        # Python flushes once more as it exits, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(failure, BrokenPipeError):  # as under `head`, which has what it wanted
            say(CLOSED)
            raise typer.Exit from None
        # Files explain their own failures, so one that names none is most likely standard output's.
        what = failure.filename or ("standard output" if failure.errno in _OF_WRITING else "cannot go on")
        say(f"error: {printable(str(what))}: {reason_for(failure)}")
        raise typer.Exit(FAILED) from None
