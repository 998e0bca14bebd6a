"""Loads the loop as machine code, and compiles and caches it the first time."""

import hashlib
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

from clustersim.engine.compiled_loop.state import JIT_OPTIONS, Machine
from clustersim.engine.compiled_loop.streams import advance

_COMPILED_SOURCES = ("state.py", "sharing.py", "streams.py", "../inputs.py")


class _NotCachedError(Exception):
    pass


class _Refusal(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        raise _NotCachedError

    def on_end(self, _: object) -> None:
        pass


@cache
def _entry() -> tuple[Any, bool]:
    """The loop, and whether there is a folder to cache it in."""
    folder = Path(__file__).parent
    sources = hashlib.sha256(b"".join((folder / name).read_bytes() for name in _COMPILED_SOURCES))
    digest = int.from_bytes(sources.digest()[:4])

    # Numba watches only the file of the function that it caches, but its key includes the closure.
    def loop(machine: Machine, work: int) -> int:
        advance(machine, work)
        return digest

    try:
        return numba.njit(cache=True, **JIT_OPTIONS)(loop), True
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**JIT_OPTIONS)(loop), False


def load_loop(machine: Machine, in_child: bool = False) -> Callable[[Machine, int], object]:
    """The loop as machine code, which is compiled first if it is not in the cache."""
    (loop, can_cache), signature = _entry(), (numba.typeof(machine), numba.int64)
    try:
        with event.install_listener("numba:compile", _Refusal()):
            return cast(Callable[[Machine, int], object], loop.compile(signature))
    except _NotCachedError:
        pass
    if not in_child:
        again = "once" if can_cache else "each time, until NUMBA_CACHE_DIR names a folder that can be written"
        erase = "\r\x1b[K" * sys.stderr.isatty()  # a progress bar may be on this line
        print(
            f"{erase}clustersim: compiling the event loop, which is done {again}", file=sys.stderr, flush=True
        )
    if can_cache and not in_child:
        # LLVM cannot be interrupted, but a wait can. If a time limit ends it, the cache is still filled.
        code = f"import sys; sys.path[:] = sys.argv[1:]; import {__package__} as c; c.compile_for_cache()"
        subprocess.Popen(
            [sys.executable, "-c", code, *sys.path], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ).wait()
    return cast(Callable[[Machine, int], object], loop.compile(signature))
