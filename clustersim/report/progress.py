"""A progress bar on standard error, shown only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from clustersim.studies.workers import Progress

Listener = Callable[[str, int, int], object]  # what is being done, how much is done, and of how much

_REDRAW_S = 0.1
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def progress_to(listener: Listener) -> Iterator[None]:
    """Within the block, this is told what a bar would show."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress | None]:
    """A `progress` callback. The bar leaves no trace when the block ends."""
    if listener := _listener.get():
        yield partial(listener, label)
        return
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,  # that takes a thread, whose locks a forked worker could inherit held
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with bar:
        task = bar.add_task(label, total=None)
        drawn_at = 0.0

        def report(done: int, total: int) -> None:
            nonlocal drawn_at
            if done == total or time.monotonic() > drawn_at + _REDRAW_S:
                bar.update(task, completed=done, total=total or None, refresh=True)
                drawn_at = time.monotonic()

        yield report


@contextmanager
def busy(label: str) -> Iterator[None]:
    """A spinner for work that cannot be counted. It takes a thread, so the block must not fork."""
    if listener := _listener.get():
        listener(label, 0, 0)
    if listener or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(label):
        yield
