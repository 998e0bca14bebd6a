import csv
import json
from pathlib import Path

import pytest

from clustersim.cli.options import parse_varied

COMPARE = "compare small.yaml --jobs 1 "
TWO = COMPARE + "--topology dgx-h100 --topology a100-pcie "


def test_json_rows_hold_the_keys_of_run_and_the_varied_values(cli):
    rows = json.loads(cli(TWO + "--vary gpus=4,8 --json").stdout)["rows"]
    alone = json.loads(cli("run small.yaml --topology a100-pcie --gpus 4 --json").stdout)
    assert [row["varied"] for row in rows] == [{"gpus": 4}, {"gpus": 8}] * 2
    assert alone.items() <= rows[2].items()


def test_the_table_gives_reasons_and_shows_costs_only_if_there_are_any(cli):
    plain = cli(TWO + "--vary parallel.tensor=2,3").stdout
    assert all(word in plain for word in ("a100-pcie", "MFU", "Bottleneck", "Not legal", "parallel.tensor=3"))
    assert "J/token" not in plain
    assert "J/token" in cli(TWO + "--set topology.costs.gpu_watts=1000").stdout


def test_names_stay_text(cli):
    name = r"=1+$\bad{$[red]"
    done = cli(
        TWO + f"--set 'name={name}' --vary 'description=@a,b' --vary gpus=8,7 --csv x.csv --plot x.svg"
    )
    lines = list(csv.DictReader(Path("x.csv").read_text().splitlines()))
    assert name in done.stdout
    assert name in Path("x.svg").read_text()
    assert {line["workload"] for line in lines} == {f"'{name}"}
    assert {line["description"] for line in lines} == {"'@a", "b"}
    assert [bool(line["rejected"]) for line in lines] == [not line["step_time_s"] for line in lines]


def test_commas_in_brackets_belong_to_their_value():
    assert parse_varied(["a=[x,y], [z],0.5,400 Gb/s,true"]) == {"a": ["[x,y]", "[z]", 0.5, "400 Gb/s", True]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary gpus", "--vary: cannot read"),
        ("--vary gpus=4 --vary gpus=8", "given twice"),
        ("--vary gpus=5,7 --csv x.csv", "no combination is legal"),
        ("--csv x.txt", "must end in .csv"),
        ("--scheduler anything", "error: --jobs"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, options, message):
    done = cli(COMPARE + options)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert [path.name for path in Path().iterdir()] == ["small.yaml"]


def test_sensitivity_states_its_factor(cli):
    assert "1.5 times as good" in cli("sensitivity small.yaml --jobs 1 --factor 1.5").stdout
    answer = json.loads(cli("sensitivity small.yaml --jobs 1 --json").stdout)
    assert (answer["factor"], len(answer["gains"])) == (2, 6)
