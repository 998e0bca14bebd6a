import json
from pathlib import Path

import pytest

from clustersim.formats import workload_from_args
from clustersim.spec.errors import InputError
from clustersim.spec.stages import split_layers

CASES = json.loads((Path(__file__).parents[1] / "oracles/layer_splits.json").read_text())["cases"]
SHAPE = "--hidden-size 64 --num-attention-heads 4 --seq-length 64 --micro-batch-size 1 --vocab-size 128"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['num_layers']} {case['flags']}")
def test_layers_are_split_as_megatron_splits_them(case):
    ranks = case["pp"]
    flags = f"--num-layers {case['num_layers']} --pipeline-model-parallel-size {ranks} {case['flags']}"
    stages = split_layers(workload_from_args(f"{SHAPE} {flags}"))
    by_rank = [stages[rank::ranks] for rank in range(ranks)]
    assert [[len(stage.layers) for stage in held] for held in by_rank] == case["layers"]
    assert [[stage.layers.start for stage in held] for held in by_rank] == case["first_layer"]


def test_a_layout_places_the_embedding_the_mtp_layers_and_the_loss(workload):
    stages = split_layers(
        workload({"model.mtp_layers": 1, "parallel.pipeline": 3, "pipeline.layout": "Et*20|t*4m|L"})
    )
    assert [(stage.embedding, list(stage.mtp_layers), stage.loss) for stage in stages] == [
        (True, [], False),
        (False, [24], False),
        (False, [], True),
    ]


def test_a_v_shaped_schedule_has_two_stages_per_rank(workload):
    assert len(split_layers(workload({"parallel.pipeline": 4, "pipeline.schedule": "zbv"}))) == 8


@pytest.mark.parametrize(
    ("pipeline", "problem"),
    [
        ({"layout": "Et*12|t*11L"}, "has 23 of t, but model.layers is 24"),
        ({"layout": "Et*8|t*8|t*8L"}, "has 3 stages"),
        ({"layout": "t*12|t*12L"}, "must begin with its only E"),
        ({"layout": "Et*12|t*12L", "loss_as_layer": True}, "exclude one another"),
        ({"first_rank_layers": 10, "last_rank_layers": 10}, "leaves 4 of 24 layers.*try 14"),
        ({"schedule": "custom", "actions": [["0F0"], ["2F0"]]}, "without gaps"),
    ],
)
def test_stages_that_do_not_add_up_are_refused(pipeline, problem, workload):
    with pytest.raises(InputError, match=problem):
        workload({"parallel.pipeline": 2, "pipeline": pipeline})
