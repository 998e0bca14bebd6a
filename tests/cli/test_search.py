import json
from pathlib import Path

import pytest

SEARCH = "search small.yaml --jobs 1 --only batch.micro=1 --only recompute.mode=none"
SEARCH += " --only parallel.pipeline=1 --only data_parallel.zero=0,1"


def test_json_has_the_counts_and_the_layouts_best_first(cli):
    answer = json.loads(cli(f"{SEARCH} --top 2 --json").stdout)
    assert answer["considered"] >= answer["fitting"] >= answer["simulated"] >= 2
    first, second = answer["layouts"]
    assert first["step_time_s"] <= second["step_time_s"]
    assert {"mfu", "stages", "fits", "workload_yaml", "megatron_args"} <= first.keys()


def test_the_report_ends_in_arguments_to_paste_and_the_plot_is_drawn(cli):
    lines = cli(f"{SEARCH} --top 1 --memory-margin 2GiB --plot layouts.svg").stdout.splitlines()
    assert "times as fast as yours" in lines[1]
    assert lines[-1].startswith("--num-layers 8 ")
    assert Path("layouts.svg").stat().st_size


def test_a_layout_that_does_not_fit_is_no_yardstick(cli):
    needs_gib = json.loads(cli("run small.yaml --json").stdout)["required_gib"]
    verdict = cli(f"{SEARCH} --set topology.device.memory={0.99 * needs_gib}GiB").stdout.splitlines()[1]
    assert verdict.endswith("; yours does not fit.") and "as fast as" not in verdict


def test_running_out_of_time_is_an_answer_with_its_plot_and_report(cli):
    result = cli(f"{SEARCH} --time-limit 1us --json --plot layouts.svg --report layouts.html")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["complete"]) == (0, False)
    assert "time limit" in answer["warnings"][0]
    assert Path("layouts.svg").stat().st_size and "time limit" in Path("layouts.html").read_text()


def test_nothing_fitting_is_an_answer(cli):
    result = cli(f"{SEARCH} --only parallel.tensor=1 --set topology.device.memory=1GiB --plot none.svg")
    assert result.exit_code == 0
    assert "NOTHING FITS" in result.stdout


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--only parallel.tensr=2", "did you mean parallel.tensor"),
        ("--only parallel.tensor=0", "parallel.tensor: must be 1 or more"),
        ("--only parallel.tensor", "write it like parallel.tensor=4,8"),
        ("--only parallel.tensor=3", "no layout is legal"),
        ("--only recompute.modules=mlp", "needs selective"),
        ("--memory-margin lots", "--memory-margin"),
        ("--memory-margin 1TiB", "--memory-margin: must be from 0"),
        ("--time-limit soon", "--time-limit: 'soon' is not a time"),
        ("--time-limit 0", "--time-limit: must be above 0"),
        ("--top 0", "--top: must be 1 or more"),
        ("--resume small.yaml", "is also an input"),
    ],
)
def test_bad_input_is_named(cli, options, complaint):
    result = cli(f"{SEARCH} {options}")
    assert result.exit_code == 2
    assert complaint in result.stderr
