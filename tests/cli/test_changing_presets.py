import json
from pathlib import Path

import pytest

from clustersim import InputError, load_workload


@pytest.mark.parametrize("preset", ["llama3-70b", "llama3-405b", "gpt3-175b", "mixtral-8x7b", "deepseek-v3"])
def test_a_refusal_lists_all_else_to_set(cli, preset):
    command = f"convert {preset} --set parallel.tensor=1 --set parallel.pipeline=1"
    refusal = cli(command)
    assert refusal.exit_code == 2
    assert cli(f"{command} {refusal.stderr.split('to keep your change, add ')[1]}").exit_code == 0


@pytest.mark.parametrize(
    "overrides", [{"parallel.tensor": 3}, {"parallel.tensor": 1, "overlap.tensor": True}, {"model.heads": 7}]
)
def test_neither_the_users_own_change_nor_the_model_is_undone(overrides):
    with pytest.raises(InputError) as refusal:
        load_workload("llama3-70b", overrides)
    assert "to keep your change" not in str(refusal.value)


def test_too_few_gpus_for_the_layout_points_to_search(cli):
    assert "clustersim search" in cli("run llama3-70b --gpus 8").stderr


def test_search_combines_files(cli):
    Path("batch.yaml").write_text("batch: {total: 16}")
    only = "--only parallel.pipeline=1 --only batch.micro=1 --only recompute.mode=none"
    answer = json.loads(cli(f"search small.yaml --with batch.yaml {only} --top 1 --jobs 1 --json").stdout)
    assert answer["layouts"][0]["global_batch"] == 16


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("model.moe.layers=[1]*999999999", "past the limit"), ("model.moe.top_k=200", "model.moe.group_top_k")],
)
def test_a_refusal_names_its_cause(cli, setting, cause):
    assert cause in cli(f"convert deepseek-v3 --set {setting}").stderr
