"""A running `clustersim serve`, for tests with and without a browser."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def served(folder, stderr=subprocess.DEVNULL, **options):
    """Its process and its URL."""
    command = [sys.executable, "-m", "clustersim", "serve", "--port", "0"]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=stderr, text=True, **options
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, "the server did not start"
            yield process, url
        finally:
            process.terminate()
