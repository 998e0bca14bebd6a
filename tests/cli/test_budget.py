import json
from pathlib import Path

import pytest

BUDGET = "budget small.yaml --jobs 1 --runs 2 --only batch.micro=1 --only recompute.mode=none"
BUDGET += " --only parallel.pipeline=1 --only data_parallel.zero=1 --only parallel.tensor=1"


def test_json_has_an_option_for_each_topology_and_size(cli):
    options = "--tokens 1T --gpus 8,4 --topology dgx-h100 --topology dgx-a100 --gpu-hour $2 --json"
    answer = json.loads(cli(f"{BUDGET} {options} --set campaign.checkpoint.mode=async").stdout)
    cases = [(each["topology"], each["gpus"]) for each in answer["options"]]
    assert cases == [("dgx-h100", 4), ("dgx-h100", 8), ("dgx-a100", 4), ("dgx-a100", 8)]
    assert answer["chosen"] == min(answer["options"], key=lambda each: each["cost"])
    assert answer["chosen"]["cost"] == 2 * answer["chosen"]["gpu_hours"]


def test_the_report_ends_in_the_choices_arguments_and_the_plot_marks_it(cli):
    text = cli(f"{BUDGET} --tokens 1T --gpus 4,8 --within 1year --plot b.svg --report b.html").stdout
    assert text.splitlines()[1].startswith("Choose ") and text.splitlines()[-1].startswith("--num-layers 8 ")
    assert "GPUs, chosen" in Path("b.svg").read_text()
    assert Path("b.html").read_text().count("--num-layers 8 ") == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--within 1h", ["NOTHING MEETS THE DEADLINE", "What would"]),
        ("--time-limit 1us", ["NO OPTION", "the time limit ran out"]),
    ],
)
def test_no_choice_is_an_answer(cli, options, words):
    result = cli(f"{BUDGET} --tokens 1T {options} --plot b.svg --report b.html")
    assert result.exit_code == 0
    assert all(each in text for each in words for text in (result.stdout, Path("b.html").read_text()))


def test_a_campaigns_file_serves_but_for_its_length(cli):
    Path("campaign.yaml").write_text("days: 3\nfailures: {gpu_mtbf: 100 h}\n")
    answer = json.loads(cli(f"{BUDGET} --tokens 1T --settings campaign.yaml --json").stdout)
    assert answer["chosen"]["goodput"] < 0.99 and answer["chosen"]["campaign_days"] > 3
    assert any(each.startswith("days in campaign.yaml is not used") for each in answer["warnings"])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "--tokens: is missing"),
        ("--tokens lots", "--tokens: 'lots' is not a token count"),
        ("--tokens 1T --gpus 1,024", "--gpus: cannot read"),
        ("--tokens 1T --gpus 8,9999999", "must be from 1 to"),
        ("--tokens 1T --within 30", "--within: 30 needs a unit"),
        ("--tokens 1T --within 0d", "--within: must be above 0"),
        ("--tokens 1T --gpu-hour cheap", "--gpu-hour: cannot read"),
        ("--tokens 1T --gpu-hour -1", "--gpu-hour: must be above 0"),
        ("--tokens 1T --gpu-hour dgx-h10=2", "did you mean dgx-h100"),
        ("--tokens 1T --gpu-hour 2 --gpu-hour dgx-h100=2", "give one price"),
        (
            "--tokens 1T --topology dgx-h100 --topology dgx-a100 --gpu-hour dgx-h100=2",
            "no price for dgx-a100",
        ),
        ("--tokens 1T --set campaign.days=3", "follows from --tokens"),
        ("--tokens 1T --gpu-mtbf often", "(--gpu-mtbf)"),
        ("--tokens 1T --memory-margin 1TiB", "--memory-margin: must be from 0"),
    ],
)
def test_bad_input_is_named(cli, options, complaint):
    result = cli(f"{BUDGET} {options}")
    assert result.exit_code == 2
    assert complaint in result.stderr
