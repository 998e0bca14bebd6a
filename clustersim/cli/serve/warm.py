"""Imported once by the process that workers are forked from, so that they start with everything loaded."""

import gc
import os
from contextlib import chdir
from pathlib import Path

# Ctrl-C then reaches only the server, which ends this whole group, a compiler included.
os.setpgid(0, 0)

from clustersim.cli.serve.answers import Request, respond  # noqa: E402 (Ctrl-C may come while it loads)

with chdir(Path(__file__).parent):  # where no file has a preset's name
    respond(Request("run", {"workload": "llama3-8b", "batch.total": "8"}), lambda *_: None)
gc.freeze()
