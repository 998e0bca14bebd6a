import json
from pathlib import Path

import pytest

CAMPAIGN = "campaign small.yaml --jobs 1 --runs 2"
SETTINGS = """\
version: 1
days: 1
failures:
  replay:
    - {at: 150 min, component: "[red]PSU"}
checkpoint: {every: 1 h, stall: 0}
restart: {total: 1 h}
"""


def test_the_flags_give_failures_and_restarts_only(cli):
    flags = "--days 30 --gpu-mtbf 80h --checkpoint-every 30min --checkpoint-stall 1min --restart 10min"
    answer = json.loads(cli(f"{CAMPAIGN} {flags} --json").stdout)
    assert {"goodput", "failures", "best_checkpoint_every_s", "schema_version", "warnings"} <= answer.keys()
    assert {cause for cause, time in answer["lost_s"].items() if time} == {
        "checkpoints",
        "lost_work",
        "restart",
    }


@pytest.mark.parametrize("override", ["--restart 6min", "--set campaign.restart.total=6min"])
def test_a_files_settings_can_be_overridden(cli, override):
    Path("plan.yaml").write_text(SETTINGS)
    answer = json.loads(cli(f"{CAMPAIGN} --settings plan.yaml {override} --json").stdout)
    assert answer["goodput"] == pytest.approx(1 - (30 + 6) / (24 * 60))


def test_a_log_is_replayed_and_traced(cli):
    Path("log.csv").write_text("time,node,repaired\n2026-03-02 04:10,n1,2026-03-02 10:10\n")
    options = "--set campaign.failures.replay=log.csv --set campaign.recovery.policy=wait --restart 1min"
    answer = json.loads(cli(f"{CAMPAIGN} --days 1 {options} --trace run.json --json").stdout)
    assert answer["lost_s"]["waiting_for_repair"] == pytest.approx(6 * 3600)
    assert json.loads(Path("run.json").read_text())["otherData"]["goodput"] == pytest.approx(
        answer["goodput"]
    )


def test_the_report_and_the_plot_keep_users_text_as_text(cli):
    Path("plan.yaml").write_text(SETTINGS)
    done = cli(f"{CAMPAIGN} --settings plan.yaml --set 'name=$\\x$' --tokens 1B --plot c.svg")
    assert "93.75%" in done.stdout
    assert "[red]PSU 1.0" in done.stdout
    assert "Goodput against checkpoint interval" in Path("c.svg").read_text()


@pytest.mark.parametrize(
    ("options", "verdict"),
    [("--set topology.device.memory=1GiB", "DOES NOT FIT"), ("--gpu-mtbf 1min", "NEVER FINISHES")],
)
def test_bad_news_comes_first(cli, options, verdict):
    done = cli(f"{CAMPAIGN} --days 1 {options}")
    assert done.exit_code == 0
    assert done.stdout.startswith(verdict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "(--days)"),
        ("--days 1 --restart soon", "(--restart)"),
        ("--days 1 --set campaign.days=2", "given twice"),
        ("--days 1 --set campaign.checkpoint.mod=async", "did you mean mode"),
        ("--days 1 --trace ranks/", "--trace: ranks/: must end in .json"),
        ("--settings new.yaml", "new.yaml: version"),
    ],
)
def test_bad_input_is_named(cli, options, message):
    Path("new.yaml").write_text("version: 2\n")
    done = cli(f"{CAMPAIGN} {options}")
    assert done.exit_code == 2
    assert message in done.stderr
