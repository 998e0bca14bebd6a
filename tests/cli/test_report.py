import html
import json
import re
import subprocess
from pathlib import Path

import pytest

COMMANDS = [
    "run small.yaml",
    "compare small.yaml",
    "campaign small.yaml --days 1 --runs 2",
    "search small.yaml --top 1 --only parallel.pipeline=1 --only batch.micro=1 --only recompute.mode=none",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_report_is_written_beside_the_usual_output(cli, command):
    assert "schema_version" in json.loads(cli(f"{command} --jobs 1 --json --report page.html").stdout)
    assert "<h1>small on " in Path("page.html").read_text(encoding="utf-8")
    assert command_on("page.html") == f"clustersim {command} --jobs 1 --json --report page.html"


def command_on(page):
    footer = r"<footer>\s*<p>Made by clustersim \d[^<]*</p>\s*<pre>([^<]*)</pre>"
    return html.unescape(re.search(footer, Path(page).read_text(encoding="utf-8"))[1])


@pytest.mark.parametrize("name", ["it's  <b>&amp;$HOME 集群.html", "a\tb\n'c'\\\u00a0.html"])
def test_a_shell_reads_the_pages_command_as_it_was_typed(cli, name):
    words = ["compare", "small.yaml", "--jobs=1", "--report", name]
    cli(words)
    echoed = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {command_on(name)}"], capture_output=True, check=True
    )
    assert echoed.stdout.decode().split("\0")[:-1] == ["clustersim", *words]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_name_for_the_report_is_refused(cli, command):
    done = cli(f"{command} --report page.pdf")
    assert done.exit_code == 2 and "--report" in done.stderr and "must end in .html" in done.stderr


def test_advice_is_the_same_in_the_terminal_and_in_json(cli):
    best = json.loads(cli("run small.yaml --advice --jobs 1 --json").stdout)["advice"][0]
    assert best["change"] in cli("run small.yaml --advice --jobs 1").stdout
    after = json.loads(cli(f"run small.yaml {best['set_args']} --json").stdout)
    assert after["step_time_s"] == best["step_time_s"] and "advice" not in after


def test_when_nothing_helps_it_says_so(cli):
    done = cli("run small.yaml --advice --jobs 1 --set topology.device.memory=1GiB")
    assert "none makes it fit" in done.stdout


def test_jobs_without_advice_is_refused(cli):
    assert "--advice" in cli("run small.yaml --jobs 2").stderr


def test_the_page_of_a_log_shows_what_it_measured(cli):
    log = Path(__file__).parents[1] / "formats/megatron/samples/train.log"
    Path("train.log").write_bytes(log.read_bytes())
    assert {"measured", "advice"} <= json.loads(
        cli("run train.log --jobs 1 --report page.html --json").stdout
    ).keys()
    page = Path("page.html").read_text(encoding="utf-8")
    assert "Measured in the log" in page and "stage 1 peak" in page and "Timeline" in page
