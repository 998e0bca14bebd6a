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


def anchors(page: Path) -> set[str]:
    """Of its headings, as GitHub spells them. A comment in a code block is no heading."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    def leads_somewhere(link: str) -> bool:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8"))
    return [link for link in links if not leads_somewhere(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    links = "[1](#slurms-topologyconf) [2](a.md#comment) [3](#gone) [4](b.md) [5](https://example.org/#x)"
    page.write_text(f"## Slurm's `topology.conf`\n```\n# comment\n```\n{links}")
    assert broken_links(page) == ["a.md#comment", "#gone", "b.md"]


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text(encoding="utf-8").split("## Manual")[1]
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in table] == []


def test_the_pages_that_code_and_presets_name_exist():
    folders = ("benchmarks", "clustersim", "scenarios", "tests", "topologies", "workloads")
    files = (path for name in folders for kind in ("py", "yaml") for path in (ROOT / name).rglob(f"*.{kind}"))
    named = {page for path in files for page in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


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
