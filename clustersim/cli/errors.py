"""How failures reach the user: a message on standard error and an exit status, with no traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from clustersim.engine.record import DeadlockError
from clustersim.formats import flag_for
from clustersim.formats.megatron.files import is_megatron_file
from clustersim.report.wording import printable
from clustersim.spec.errors import InputError

BAD_INPUT = 2

_OPTION_FOR_KEY = {
    "gpus": "--gpus",
    "seed": "--seed",
    "slow_gpus": "--slow-gpu",
    "slow_nics": "--slow-nic",
    "slow_links": "--slow-link",
    "ranks": "--trace-ranks",
}
_OWN_OPTIONS = ("jobs", "scheduler", "factor", "vary", "top", "memory-margin")  # no file is to blame


@contextmanager
def exiting_cleanly() -> Iterator[None]:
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


@contextmanager
def in_users_terms(workload: str) -> Iterator[None]:
    """Errors raised after loading know only a key. Add the file, and the option or flag that sets it."""
    try:
        yield
    except InputError as error:
        if error.key in _OWN_OPTIONS:
            error.key = f"--{error.key}"
            raise
        error.source = error.source or workload
        if option := _OPTION_FOR_KEY.get(error.key):
            error.problem += f" ({option})"
        elif (flag := flag_for(error.key)) and is_megatron_file(Path(workload)):
            error.problem += f" (Megatron's {flag})"
        if error.key == "gpus" and "must be a multiple" in error.problem:
            error.problem += "\n  `clustersim search` finds the layouts that suit this many GPUs"
        raise
