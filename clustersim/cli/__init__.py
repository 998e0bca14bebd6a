"""Arguments in, one library call, report out. A command is a file here and a line in `app.py`."""

from clustersim.cli.app import main

__all__ = ["main"]
