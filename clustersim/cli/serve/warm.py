"""Imported once by the process that workers are forked from, so that they start with everything loaded."""

import gc
from contextlib import chdir
from tempfile import TemporaryDirectory

from clustersim.cli.serve.answers import Request, respond

with TemporaryDirectory() as folder, chdir(folder):
    respond(Request("run", {"workload": "llama3-8b", "batch.total": "8"}), lambda *_: None)
gc.freeze()
