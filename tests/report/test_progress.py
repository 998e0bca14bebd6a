import io
import sys

import pytest

from clustersim.report.progress import busy


@pytest.mark.parametrize("terminal", [True, False])
def test_uncounted_work_is_announced_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with busy("Writing the report"):
        pass
    assert ("Writing the report" in stream.getvalue()) == terminal
