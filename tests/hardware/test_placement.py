import numpy as np
import pytest

from clustersim import InputError, simulate
from clustersim.hardware.placement import place
from tests.hardware.clusters import ideal
from tests.jobs import workload


def placed(ranks, seed=0, **placement):
    return place(ideal(placement=placement), np.arange(ranks), seed).tolist()


def test_ranks_fill_nodes_in_order_or_as_listed():
    assert placed(10) == list(range(10))
    assert placed(7, gpus_per_node=3) == [0, 1, 2, 8, 9, 10, 16]
    assert placed(3, gpus=[9, 0, 4]) == [9, 0, 4]


@pytest.mark.parametrize("scatter", ["nodes", "gpus"])
def test_scattering_is_a_seeded_shuffle(scatter):
    gpus = placed(64, scatter=scatter)
    assert sorted(gpus) == list(range(64)) != gpus
    assert gpus == placed(64, scatter=scatter) != placed(64, seed=1, scatter=scatter)
    assert all(gpu % 8 == rank % 8 for rank, gpu in enumerate(gpus)) == (scatter == "nodes")


@pytest.mark.parametrize(("order", "outside"), [(None, "dp_cp"), ("dp-tp-cp-pp", "tp")])
def test_the_order_of_axes_decides_which_group_leaves_the_node(order, outside):
    result = simulate(workload(parallel__tensor=8), ideal(placement__order=order), gpus=64)
    crossing = {group.group for group in result.groups if "leaf" in group.tiers}
    assert crossing & {"tp", "dp_cp"} == {outside}


@pytest.mark.parametrize(
    ("placement", "message"),
    [
        ({"gpus": [0, 1]}, "lists 2 GPUs, but the job has 3 ranks"),
        ({"gpus": [0, 1, 1]}, "2 ranks on GPU 1"),
        ({"gpus_per_node": 9}, "a node has only 8"),
        ({"order": "tp-dp"}, "once each"),
    ],
)
def test_an_impossible_placement_is_refused(placement, message):
    with pytest.raises(InputError, match=message):
        placed(3, **placement)
