from pathlib import Path

import pytest

SMALL_WORKLOAD = """\
model:
  layers: 4
  hidden: 1024
  heads: 8
  vocab: 32000
batch:
  sequence: 2048
"""


@pytest.fixture
def write(tmp_path):
    """Writes a file in a scratch folder, and returns its path."""

    def write(name: str, content: str | bytes) -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small(write):
    return write("small.yaml", SMALL_WORKLOAD)
