"""Eight replicas of four interleaved stages, each replica on a node, with 8 microbatches."""

from functools import cache

import clustersim

JOB = {
    "model": {"layers": 8, "hidden": 1024, "ffn_hidden": 4096, "heads": 8, "vocab": 1024},
    "batch": {"sequence": 8192, "micro": 1, "total": 64},
    "parallel": {"tensor": 2, "pipeline": 4},
    "pipeline": {"chunks": 2},
}
ONE_LOSS = {"days": 1, "runs": 1, "failures.replay": [{"at": "1h"}], "recovery.policy": "elastic"}


@cache
def simulate(gpus, microbatches, group_size=None):
    changes = {
        "batch": JOB["batch"] | {"total": microbatches * gpus // 8},
        "pipeline": {"chunks": 2, "group_size": group_size},
    }
    return clustersim.simulate(clustersim.Workload.from_dict(JOB | changes), gpus=gpus)


def test_interleaved_groups_change_so_that_one_lost_node_costs_one_replica():
    """Seven replicas share 64 microbatches as 10 at most, which make two groups of 5 and not of 4."""
    result = clustersim.campaign(simulate(64, 8), settings=ONE_LOSS, jobs=1)
    shrunk = result.states[1]
    assert (shrunk.gpus, shrunk.microbatches, shrunk.group_size) == (56, 10, 5)
    assert shrunk.step_time_s == simulate(56, 10, 5).step_time_s
    assert "56 of the 64 GPUs" in result.warnings[0] and "unequal" in result.warnings[0]


def test_groups_that_do_not_fit_are_given_up_and_the_cost_is_told():
    between = (simulate(56, 12).required_gib + simulate(56, 10, 5).required_gib) / 2
    topology = clustersim.load_topology("dgx-h100", {"device.memory": f"{between} GiB"})
    result = clustersim.campaign(simulate(64, 8).workload, topology, gpus=64, settings=ONE_LOSS, jobs=1)
    shrunk = result.states[1]
    assert (shrunk.microbatches, shrunk.group_size, shrunk.fits) == (12, 4, True)
    assert "leaves 17% of it idle" in result.warnings[1]


def test_gpus_that_stand_by_are_counted():
    """With one microbatch each, any loss makes it two, which four of the seven replicas left can do."""
    job = clustersim.Workload.from_dict(JOB | {"batch": JOB["batch"] | {"total": 8}, "pipeline": {}})
    result = clustersim.campaign(job, gpus=64, settings=ONE_LOSS, jobs=1)
    assert result.states[1].gpus == 32
    assert "Up to 24 healthy GPUs stand by" in result.warnings[0]
