import re
import runpy
from pathlib import Path

import pytest
from typer.main import get_command

from clustersim.cli.app import build_app
from clustersim.spec import limits

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "DEVELOPERS.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"](), "run docs/write_settings.py"


def test_the_readmes_python_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)
    exec(code, {})
    assert float(capsys.readouterr().out.split()[0]) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_every_limit_is_listed(name):
    listed = (ROOT / "docs/files.md").read_text(encoding="utf-8").split("## Limits")[1]
    most = getattr(limits, name)
    spellings = (
        f"{most:,}",
        f"{most >> 10} KiB",
        f"{most >> 20} MiB",
        f"{most >> 30} GiB",
        f"{most >> 50} PiB",
    )
    assert any(f" {each}" in listed for each in spellings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_shown_have_those_options(page):
    commands = get_command(build_app()).commands
    for name, rest in re.findall(
        r"(?:^ *|`)clustersim ([a-z]+)([^`#\n]*)", page.read_text("utf-8"), re.MULTILINE
    ):
        known = {spelling for option in commands[name].params for spelling in option.opts}
        assert set(re.findall(r" (--?[a-z][a-z-]*)", rest)) <= known | {"--help"}, f"{name}{rest}"
