"""Arguments in, one library call, report out. A command is a function here and a name in `app.py`."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress

FAILED = 1  # the exit status when the input is not to blame
CLOSED = "warning: standard output was closed before the whole answer was written"
_NO_MEMORY = b"error: out of memory; try a smaller job, or fewer --jobs\n"


def main() -> None:
    # Unwinding, rather than dying on the spot, removes half-written files.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = lambda error: error.exc_type is MemoryError or sys.__unraisablehook__(error)
    try:
        _run()
    except (MemoryError, ImportError) as failure:
        # This is how the dynamic loader reports that a library does not fit.
        if isinstance(failure, ImportError) and "failed to map segment" not in str(failure):
            raise
        # Neither printing nor an orderly exit can count on having memory.
        with suppress(OSError):
            os.write(2, _NO_MEMORY)
        os._exit(FAILED)


def say(message: str) -> None:
    """On standard error, if that can be written."""
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _run() -> None:
    is_closed = sys.stdout is None
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # Python's sign of a descriptor that was closed at the start
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: PTH123, SIM115 (it stays open)
    if is_closed:
        say(CLOSED)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not suit the terminal's encoding
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only spin: no matrix here is large

    # Imports are most of a small job's time. They leave no garbage, and only one command's are needed.
    gc.disable()
    from clustersim.cli.app import COMMANDS, build_app

    app = build_app([name for name in COMMANDS if [name] == sys.argv[1:2]] or COMMANDS)
    gc.freeze()
    gc.enable()
    try:
        app(prog_name="clustersim")
    finally:
        gc.freeze()  # or the interpreter would search a finished simulation for cycles as it exits
