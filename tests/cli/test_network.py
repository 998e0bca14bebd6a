import json
import re
from pathlib import Path

import pytest
from pytest import approx

ALL_REDUCE = "collective all_reduce --topology dgx-h100"


def test_a_collective_has_nccl_tests_figures(cli):
    (row,) = json.loads(cli(f"{ALL_REDUCE} --gpus 16 --bytes 1GiB --json").stdout)["rows"]
    assert row["bytes"] == 2**30
    assert row["busbw_gb_per_s"] == approx(2 * 15 / 16 * 2**30 / row["time_s"] / 1e9)


def test_without_a_size_it_sweeps_and_idle_settings_are_named(cli):
    text = cli(f"{ALL_REDUCE} --gpus 8 --set topology.collectives.algorithm=tree").stdout
    assert re.search(r"size \(B\) +time \(us\) +algbw.*\n +1,024 (.*\n){11} *4,294,967,296 ", text)
    assert "tree has no effect" in text


def test_the_summary_shows_the_network_and_faults_and_points_to_the_assumptions(cli):
    text = cli("run small.yaml --gpus 16 --slow-nic 3=0.5 --slow-link gpu0-switch0=0.9").stdout
    assert re.search(r"\n scale_up .* tp.*\n(.*\n)? leaf .*% +pp\n busiest link: ", text)
    assert re.search(r"Faults\n.*rank 3 at 0.5\n.*gpu0-switch0 at 0.9", text)
    assert "--assumptions" in text and "allocator_slack 0.01" not in text


def test_the_assumptions_are_listed_on_request(cli):
    text = cli("run small.yaml --gpus 4 --assumptions").stdout
    assert "allocator_slack 0.01" in text and "GEMMs: calibrated on" in text
    assert "leaves 4 GPUs of its nodes unused" in text


def test_the_topology_is_drawn(cli):
    assert cli("run small.yaml --plot-topology cluster.svg").exit_code == 0
    assert "<svg" in Path("cluster.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("collective allreduce --topology dgx-h100 --gpus 8", "did you mean all_reduce"),
        (f"{ALL_REDUCE} --gpus 1", "(--gpus)"),
        (f"{ALL_REDUCE} --gpus 8 --bytes 1gb", "--bytes: 'gb' is not a unit"),
        (f"{ALL_REDUCE} --gpus 8 --bytes 1e300PB", "bytes: must be from 0"),
        (f"{ALL_REDUCE} --gpus 8 --seed -1", "(--seed)"),
        ("run small.yaml --slow-nic 3=0.5", "has no NIC"),
        ("run small.yaml --slow-link gpu0-switch0", "NAME=SPEED"),
        ("run small.yaml --slow-link gpu0-switch0=2", "--slow-link: the speed"),
        ("run small.yaml --slow-link gpu0-switch1=0.5", "did you mean gpu0-switch0? (--slow-link)"),
        ("run small.yaml --plot a.png --plot-topology ./a.png", "--plot's file"),
    ],
)
def test_bad_input_is_named(cli, line, message):
    outcome = cli(line)
    assert outcome.exit_code == 2
    assert message in outcome.stderr
