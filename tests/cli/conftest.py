import pytest
import yaml
from typer.testing import CliRunner

from clustersim.cli.app import build_app
from tests.report.jobs import SMALL


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in a folder that holds only small.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(SMALL))
    return lambda line: CliRunner().invoke(build_app(), line, prog_name="clustersim", catch_exceptions=False)
