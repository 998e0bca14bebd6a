import json
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "formats" / "timings" / "samples"


@pytest.fixture(autouse=True)
def samples(tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)


def test_the_saved_topology_runs(cli):
    result = cli("calibrate kernels.csv all_reduce.log --topology dgx-h100 -o mine.yaml")
    assert result.exit_code == 0 and "left out" in result.stdout and "node.nic.efficiency" in result.stdout
    assert (
        "kernel shapes take their measured time" in cli("run small.yaml --topology mine.yaml --json").stdout
    )


def test_json_is_one_object_with_a_row_for_each_fit(cli):
    answer = json.loads(cli("calibrate all_reduce.log --topology dgx-h100 --json").stdout)
    assert [(fit["name"], fit["timings"]) for fit in answer["fits"]] == [("collectives across nodes", 3)]
    assert "all_reduce.log" in answer["trust"]["collectives"] and answer["warnings"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "missing.csv: cannot be read"),
        ("small.yaml", "small.yaml: is not a file of timings"),
        ("kernels.csv --device b200", "--device: the file has timings of H100"),
        ("kernels.csv --fit sustained_share", "--fit: chooses what measured steps may move"),
        ("kernels.csv --only set=old", "--only: picks among measured steps"),
        ("kernels.csv --set device.fp8=null", "kernels.csv: line 4: dtype: the H100 SXM has no FP8"),
        ("steps.jsonl --fit nic.efficiency", "--fit: whole steps cannot move"),
        ("steps.jsonl --jobs 0", "--jobs: must be from 1"),
        ("collectives.csv --set node.gpus=4 --set node.nics=4", "collectives.csv: line 2: nodes"),
    ],
)
def test_bad_input_leaves_the_output_as_it_was(cli, tmp_path, arguments, message):
    (tmp_path / "mine.yaml").write_text("earlier")
    result = cli(f"calibrate {arguments} --topology dgx-h100 -o mine.yaml")
    assert result.exit_code == 2 and message in result.stderr
    assert (tmp_path / "mine.yaml").read_text() == "earlier"
