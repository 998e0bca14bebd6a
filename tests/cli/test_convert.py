import json
from pathlib import Path

import pytest

from clustersim import load_workload

SAMPLES = Path(__file__).parents[1] / "formats/foreign/samples"


@pytest.fixture(autouse=True)
def _samples(tmp_path):
    for file in SAMPLES.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())


def test_warnings_stay_out_of_the_converted_text(cli):
    outcome = cli("convert config.json --to megatron --set parallel.expert=4")
    assert outcome.stdout.startswith("--num-layers 4 ")
    assert outcome.stderr == "warning: no sequence length was given, so batch.sequence is 2048\n"


def test_converted_files_run_as_the_originals_do(cli):
    assert cli("convert model.json strategy.json system.json --to yaml -o job.yaml").stdout == ""
    direct = cli("run model.json --with strategy.json --topology system.json --json")
    assert json.loads(cli("run job.yaml --json").stdout) == json.loads(direct.stdout)


def test_a_refusal_leaves_the_old_file(cli):
    cli("convert config.json -o job.yaml")
    outcome = cli("convert model.json strategy.json --to megatron -o job.yaml")
    assert (outcome.exit_code, load_workload("job.yaml").name) == (2, "config")
    assert "recompute.only_layers: Megatron-LM 0.14 cannot run this" in outcome.stderr


def test_an_input_is_not_overwritten(cli):
    assert "is also an input" in cli("convert config.json -o config.json").stderr


@pytest.mark.parametrize("command", ["run", "compare --jobs 1"])
def test_commands_take_a_layout_from_another_file(command, cli):
    answer = json.loads(cli(f"{command} config.json --with strategy.json --json").stdout)
    assert answer.get("rows", [answer])[0]["gpus"] == 8
