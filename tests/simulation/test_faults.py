import numpy as np
import pytest
from pytest import approx

from clustersim import Faults, InputError, load_faults, load_topology, simulate
from tests.jobs import workload

INSTANT_HOST = {"node.host.launch": 0, "node.host.library_call": 0}
DATA = {"model__layers": 4, "data_parallel__zero": 1}


def run(faults, gpus=1, seed=0, topology=INSTANT_HOST, **changes):
    cluster = load_topology("dgx-h100", topology)
    return simulate(workload(**changes), cluster, gpus=gpus, faults=Faults.from_dict(faults), seed=seed)


def test_a_gpu_at_half_speed_for_a_while_loses_half_of_that_while():
    result = run({"windows": [{"start": "10 ms", "end": "30 ms", "slow_gpus": {0: 0.5}}]})
    assert result.step_time_s - result.healthy_step_time_s == approx(0.010)


def test_faults_on_one_gpu_multiply():
    assert run({"slow_gpus": {0: 0.5}, "slow_nodes": {0: 0.8}}).slowdown == approx(1 / 0.4)


def test_a_slow_node_slows_its_own_gpus_only():
    result = run({"slow_nodes": {1: 0.5}}, gpus=16)
    assert [result.rank(rank).compute_s / result.rank(0).compute_s for rank in (7, 8, 15)] == approx(
        [1, 2, 2]
    )


def test_a_pause_costs_nothing_while_issued_work_lasts_and_the_rest_of_itself_after():
    def cost(seconds):
        result = run({"windows": [{"start": 0.001, "end": 0.001 + seconds, "paused_hosts": 0}]})
        return result.step_time_s - result.healthy_step_time_s

    assert cost(0.001) == 0
    assert cost(3) - cost(2) == approx(1)
    assert 1.9 < cost(2) < 2


def test_a_host_cannot_be_more_than_a_launch_queue_ahead():
    job = {"batch__total": 64, "framework__nan_check": False, "optimizer__clip": False}
    result = run({"windows": [{"start": 0.001, "end": 2, "paused_hosts": 0}]}, **job)
    assert 1 < result.step_time_s - result.healthy_step_time_s < 2


def test_a_slow_nic_slows_the_rings_that_cross_it():
    healthy, slow = (
        run(faults, gpus=16, **DATA).stages[0].exposed_comm_s for faults in ({}, {"slow_nics": {3: 0.25}})
    )
    assert slow / healthy == approx(4, rel=0.15)


def test_a_slow_switch_is_all_of_its_links():
    links = {"slow_links": {"leaf3-nic3": 0.3, "leaf3-nic11": 0.3}}
    assert (
        run({"slow_switches": {"leaf3": 0.3}}, 16, **DATA).step_time_s == run(links, 16, **DATA).step_time_s
    )


def test_traffic_goes_round_a_dead_link_through_the_other_nics():
    result = run({"dead_links": "nic3-leaf3"}, gpus=16, **DATA)
    use = result.internals.network_use
    sent = {use.network.name(link): size for link, size in enumerate(use.bytes)}
    assert sent["nic3 > leaf3"] == 0
    assert sent["nic2 > leaf2"] * 7 == approx(8 * run({}, 16, **DATA).tiers[1].bytes / 32)
    assert result.slowdown > 1


@pytest.mark.parametrize("gpu", ["gpu0", "gpu5"])
def test_a_fault_that_cuts_the_cluster_in_two_names_the_smaller_part(gpu):
    with pytest.raises(InputError, match=f"cuts the cluster in two.*from {gpu} to the rest"):
        run({"dead_links": [f"{gpu}-switch0"]}, gpus=8)


def test_jitter_is_seeded_and_has_its_standard_deviation():
    def speeds(seed):
        result = run({"jitter": 0.05}, gpus=256, seed=seed)
        return np.array([run_alone / result.rank(rank).compute_s for rank in range(256)])

    run_alone = run({}, gpus=256).stages[0].compute_s
    assert (speeds(1).mean(), speeds(1).std()) == approx((1, 0.05), abs=0.008)
    assert (speeds(1) != speeds(2)).all()


def test_the_critical_path_runs_through_the_slow_gpu():
    job = {"model__layers": 8, "parallel": {"tensor": 2, "pipeline": 2}, "batch__total": 32}
    result = run({"slow_gpus": {3: 0.5}}, gpus=8, **job)
    first = result.critical_path[0]
    assert (first.rank, first.activity) == (3, "compute")
    assert first.time_s == approx(result.rank(3).compute_s, rel=0.1)
    assert sum(share.time_s for share in result.critical_path) == approx(result.step_time_s)


def test_a_fault_after_the_step_is_named_as_having_no_effect():
    (warning,) = run({"windows": [{"start": 60, "end": 61, "slow_gpus": {0: 0.5}}]}).warnings
    assert "60 s has no effect" in warning


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"slow_gpus": {0: 0}}, r"slow_gpus\.0.*0\.001"),
        ({"slow_nodes": {2: 0.5}}, "no node 2"),
        ({"slow_switches": {"lef0": 0.5}}, "this job has leaf0 to leaf7$"),
        ({"slow_switches": {"tor": 0.5}}, "switch0 to switch1, .*leaf0 to leaf7"),
        ({"windows": [{"start": 1, "paused_hosts": 0}]}, r"windows\.0\.end: is required"),
        ({"windows": [{"end": 1}]}, "ends at 1 s holds no fault"),
        ({"dead_links": ["nic0-leaf9"]}, "dead_links: there is no link"),
        ({"windows": [{"end": 1, "paused_hosts": [16]}]}, "paused_hosts: there is no rank 16"),
        ({"windows": [{"start": 2, "end": 1}]}, "must be after the start"),
    ],
)
def test_an_impossible_fault_is_refused_by_name(faults, message):
    with pytest.raises(InputError, match=message):
        run(faults, gpus=16)


def test_faults_are_read_from_yaml(tmp_path):
    path = tmp_path / "faults.yaml"
    path.write_text(
        "version: 1\nslow_gpus: {17: 0.8}\nwindows:\n  - {start: 1 s, end: 1500 ms, dead_links: a-b}\n"
    )
    faults = load_faults(path)
    assert (faults.slow_gpus, faults.windows[0].end, faults.windows[0].dead_links) == (
        {17: 0.8},
        1.5,
        ("a-b",),
    )
