import pytest

from clustersim.plan.grid import Grid
from clustersim.spec.job import Job
from tests.jobs import oracle, workload


@pytest.mark.parametrize("layout", oracle("rank_groups")["layouts"])
def test_groups_equal_megatrons(layout):
    parallel = {
        "tensor": layout["tp"],
        "context": layout["cp"],
        "pipeline": layout["pp"],
        "order": layout["order"],
    }
    parallel |= {"expert": layout["ep"], "expert_tensor": layout["expert_tp"], "sequence": True}
    grid = Grid(Job(workload("mixtral-8x7b", model__layers=12, parallel=parallel), layout["world_size"]))
    for family, expected in layout["groups"].items():
        groups = grid.groups("pp", (0, layout["pp"] - 1)) if family == "embedding" else grid.groups(family)
        assert sorted(groups.tolist()) == sorted(expected), family
