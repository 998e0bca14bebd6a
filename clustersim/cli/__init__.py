"""Arguments in, one library call, report out. A command is a function here and a name in `app.py`."""

import gc
import io
import os
import signal
import sys


def main() -> None:
    # Unwinding, rather than dying on the spot, removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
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
