"""Each case cripples one thing, which must then be named."""

import pytest

from clustersim import Faults, load_topology, simulate
from clustersim.result.bottleneck import find_bottleneck
from tests.jobs import run, workload


def bottleneck(job, gpus, topology="dgx-h100", **changes):
    overrides = {key.replace("__", "."): value for key, value in changes.items()}
    return find_bottleneck(simulate(job, load_topology(topology, overrides), gpus=gpus))


def test_one_gpu_is_bound_by_its_slowest_kind_of_kernel():
    assert bottleneck(workload(), 1, device__bf16="50 TFLOP/s").text == "compute, led by GEMMs"
    assert bottleneck(workload(), 1, device__memory_bandwidth="1 TB/s").cause == "memory_bound"


def test_one_microbatch_leaves_a_bubble():
    assert find_bottleneck(run(parallel__pipeline=2, batch__total=1)).text == "pipeline bubble"


def test_a_slow_host_is_named():
    assert bottleneck(workload(), 1, node__host__library_call="10 ms").cause == "host"


def test_waits_for_a_stage_that_waits_for_its_host_are_the_hosts():
    # The last stage has one host to itself for most layers, and the others mostly wait for that stage.
    job = workload(model__layers=12, parallel__pipeline=4, pipeline__layout="Et|t|t|t*9L", batch__total=16)
    result = simulate(job, load_topology("dgx-h100", {"node.host.library_call": "10 ms"}), gpus=4)
    waits = [sum(stage.idle_by_cause_s[cause] for stage in result.stages) for cause in ("host", "pipeline")]
    assert waits[0] < waits[1]
    found, quick = find_bottleneck(result), simulate(job, load_topology("dgx-h100"), gpus=4)
    assert found.cause == "host"
    assert found.seconds == pytest.approx(result.step_time_s - quick.step_time_s, rel=0.15)


def test_peers_waiting_for_a_slow_gpu_do_not_put_the_blame_on_their_links():
    job = workload(parallel__tensor=2, parallel__pipeline=4, model__layers=8, batch__total=128)
    healthy, slowed = (simulate(job, gpus=16, faults=Faults(slow_gpus=slow)) for slow in ({}, {1: 0.2}))
    found = find_bottleneck(slowed)
    assert (found.kind, found.text) == ("fault", "rank 1's GPU at 20% speed")
    assert found.seconds == pytest.approx(slowed.step_time_s - healthy.step_time_s)


def test_a_slight_fault_does_not_hide_a_larger_loss():
    job = workload(parallel__pipeline=2, batch__total=1)
    assert find_bottleneck(simulate(job, faults=Faults(slow_gpus={1: 0.95}))).text == "pipeline bubble"


def test_a_slow_scale_up_link_holds_back_tensor_parallelism():
    found = bottleneck(workload(parallel__tensor=2), 2, node__scale_up__bandwidth="5 GB/s")
    assert (found.kind, found.cause, found.tier) == ("communication", "tensor", "scale_up")


def test_latency_is_told_from_bandwidth():
    found = bottleneck(workload(parallel__tensor=2), 2, collectives__latency="10 ms")
    assert (found.cause, found.tier) == ("tensor", None)
    assert found.text.endswith("limited by latency")


@pytest.mark.parametrize(("oversubscription", "tier"), [(1, "nic"), (16, "spine")])
def test_uplinks_are_blamed_only_if_they_are_narrower(oversubscription, tier):
    found = bottleneck(
        workload(),
        32,
        "h100-oversubscribed",
        fabric__leaf_oversubscription=oversubscription,
        node__nic__bandwidth="10 Gb/s",
    )
    assert (found.cause, found.tier) == ("data", tier)


def test_a_small_transfer_is_not_blamed_for_the_large_one_ahead_of_it():
    job = workload(
        "qwen3-235b",
        model__layers=8,
        parallel={"expert": 32, "pipeline": 2},
        pipeline__chunks=2,
        overlap__experts=True,
        batch__total=256,
    )
    found = bottleneck(job, 64, "h100-oversubscribed", fabric__leaf_oversubscription=16)
    assert found.text.startswith("expert-parallel all_to_all, limited by spine links")
