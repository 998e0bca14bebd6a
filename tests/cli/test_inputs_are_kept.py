"""No output replaces an input, however the command came to read it."""

import os

import pytest

from clustersim import load_topology, write_topology

FILES = {
    "job.yaml": "base: small.yaml\ncluster: {topology: hall.yaml}",
    "hall.yaml": "base: site.yaml",
    "site.yaml": "base: dgx-h100",
    "moe.yaml": "base: small.yaml\nmodel: {moe: {experts: 2, top_k: 1}}\nrouting: {counts: counts.csv}",
    "counts.csv": "3,4",
    "other.csv": "5,6",
    "steps.jsonl": '{"workload": "small.yaml", "gpus": 8, "step_time_s": 1}',
    "faults.json": '{"jitter": 0.01}',
    "campaign.html": "days: 1",
    "failures.json": '[{"time": "2 h"}]',
    "job": "#!/bin/sh\n",
}


@pytest.mark.parametrize(
    "line",
    [
        "convert job -o job",
        "convert job.yaml -o small.yaml",
        "convert job.yaml -o link.yaml",
        "convert job.yaml -o hard.yaml",
        "convert job.yaml --output=~/small.yaml",
        "convert job.yaml -o site.yaml",
        "convert small.yaml --set cluster.topology=hall.yaml -o site.yaml",
        "run moe.yaml --save-schedule counts.csv",
        "run moe.yaml --set routing.counts=other.csv --save-schedule counts.csv",
        "run small.yaml --faults faults.json --trace faults.json",
        "compare moe.yaml --vary routing.counts=counts.csv,other.csv --jobs 1 --csv other.csv",
        "calibrate steps.jsonl --topology dgx-h100 -o small.yaml",
        "calibrate steps.jsonl --topology hall.yaml -o site.yaml",
        "campaign small.yaml --settings campaign.html --report campaign.html",
        "campaign small.yaml --days 1 --set campaign.failures.replay=failures.json --trace failures.json",
        "search job.yaml --resume small.yaml",
        "measure moe.yaml -o counts.csv",
    ],
)
def test_an_output_that_is_an_input_is_refused_and_nothing_changes(cli, tmp_path, monkeypatch, line):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    os.link("small.yaml", "hard.yaml")
    (tmp_path / "link.yaml").symlink_to("small.yaml")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli(line)
    assert done.exit_code == 2 and "is also an input" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_two_outputs_may_not_be_one_file(cli):
    assert "is --plot's file" in cli("run small.yaml --plot a.png --plot-topology ./a.png").stderr


def test_a_later_command_or_a_script_may_replace_what_an_earlier_one_read(cli, tmp_path):
    assert cli("convert small.yaml").exit_code == cli("convert llama3-8b -o small.yaml").exit_code == 0
    (site := tmp_path / "site.yaml").write_text("base: dgx-h100")
    write_topology(load_topology(site, {"node.nics": 4}), site)
    assert load_topology(site).node.nics == 4
