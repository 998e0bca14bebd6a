"""Hosts, racks and switches, and repairs that vary."""

import math

import numpy as np
import pytest
from pytest import approx

import clustersim
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.job import Job
from clustersim.studies.campaign.nodes import NodePool
from tests.jobs import workload
from tests.studies.campaign.campaigns import DAY, GPUS, HOUR, campaign, healthy, lost, replay

QUICK = {"checkpoint__every": HOUR, "checkpoint__stall": 0, "restart__total": 0}


def waited_hours(*incidents, policy="wait", **settings):
    result = campaign(failures__replay=list(incidents), recovery__policy=policy, **QUICK | settings)
    return result.lost_s["waiting_for_repair"] / HOUR


def test_each_failure_takes_its_own_repair_time():
    assert waited_hours({"at": "1h", "repair": "2h"}, {"at": "9h"}, recovery__repair="5h") == approx(7)


@pytest.mark.parametrize(("second", "hours"), [("a", 0), ("b", 3)])
def test_a_node_that_is_away_is_not_lost_again(second, hours):
    """The one spare stands in from hour 1 to 5."""
    log = [{"at": "1h", "node": "a", "repair": "4h"}, {"at": "2h", "node": second, "repair": "6h"}]
    assert waited_hours(*log, policy="spares", recovery__spares=1) == approx(hours)
    assert waited_hours(*log) == approx(7)


def test_a_node_that_fails_again_was_back_whatever_repairs_usually_take():
    log = [{"at": "1h", "node": "a"}, {"at": "2h", "node": "a"}]
    assert waited_hours(*log, policy="spares", recovery__spares=1, recovery__repair="5h") == approx(0)


def test_repairs_have_the_mean_and_median_asked_for():
    recovery = {"repair": "2h", "repair_median": "1h"}
    result = campaign(
        days=4000, failures__components=[{"name": "GPU", "gpu_mtbf": DAY * GPUS}], recovery=recovery
    )
    hours = np.array([each.failure.repair for each in result.first_run.log.repairs]) / HOUR
    assert (hours.mean(), np.median(hours)) == approx((2, 1), rel=0.08)


def test_a_rack_takes_all_its_nodes():
    rack = {"at": "1h", "takes": "rack"}
    settings = {"failures__racks": {"nodes": 2, "repair": "3h"}, "policy": "spares"}
    assert waited_hours(rack, recovery__spares=1, **settings) == approx(3)
    assert waited_hours(rack, recovery__spares=2, **settings) == approx(0)


def test_a_rack_takes_both_copies_of_a_checkpoint_in_memory():
    memory = {"mode": "memory", "every": 600, "stall": 0, "persist_every": HOUR}
    result = campaign(failures__replay=[{"at": "105min", "takes": "rack"}], checkpoint=memory)
    assert result.lost_s["lost_work"] == approx(45 * 60)


def test_racks_and_switches_fail_at_the_rate_of_each_times_their_number():
    """Four nodes are two racks here, under one leaf on each of 8 rails."""
    outages = {"components": [], "racks": {"mtbf": "1d", "nodes": 2}, "switches": {"mtbf": "8d", "repair": 1}}
    counts = campaign(days=900, failures=outages).failures_by_component
    assert counts["whole rack"] == approx(1800, abs=4 * math.sqrt(1800))
    assert counts["leaf switch"] == approx(900, abs=4 * math.sqrt(900))


def on_nvl72(incidents, **recovery):
    topology = clustersim.load_topology("gb200-nvl72")
    workload = healthy().workload.model_copy(
        update={"batch": healthy().workload.batch.model_copy(update={"total": 1024})}
    )
    settings = {"days": 1, "runs": 1, "failures.replay": incidents, "recovery": {"repair": "5h", **recovery}}
    return clustersim.campaign(workload, topology, gpus=128, settings=settings, jobs=1)


def hosts(*numbers):
    return [{"at": "2h", "node": f"tray{number}"} for number in numbers]


@pytest.mark.parametrize(
    ("incidents", "fewest_gpus"),
    [
        (hosts(1, 2, 19, 20), 128),  # each rack has two idle hosts
        (hosts(1, 2, 3), 120),  # one replica of 8 GPUs
        ([{"at": "2h", "takes": "rack"}], 64),
    ],
)
def test_on_nvl72_a_host_takes_only_itself(incidents, fewest_gpus):
    assert on_nvl72(incidents, policy="elastic").states[-1].gpus == fewest_gpus


def test_on_nvl72_a_spare_is_still_a_whole_rack():
    result = on_nvl72(hosts(1, 2, 3, 19, 20), policy="spares", spares=1)
    assert "waiting_for_repair" not in lost(result)
    assert result.spares_needed == 1
    assert "waiting_for_repair" in lost(on_nvl72(hosts(1, 2, 3, 19, 20, 21), policy="spares", spares=1))


def test_a_log_of_a_larger_cluster_is_warned_of():
    result = campaign(failures__replay=[{"at": "20h", "node": name} for name in "abcde"])
    assert "names 5 nodes, and the job has only 4 hosts" in result.warnings[0]


def test_runs_that_lose_no_node_still_advise_a_spare():
    assert campaign(days=30, runs=1, failures__gpu_mtbf=600 * DAY * GPUS).spares_needed == 1
    assert replay().spares_needed == 0


def test_a_slurm_trees_leaves_are_its_own(tmp_path):
    (file := tmp_path / "topology.conf").write_text(
        "SwitchName=a Nodes=n[0-2]\nSwitchName=b Nodes=n[3-5]\nSwitchName=c Switches=a,b"
    )
    job = Job(workload(), 48)
    nodes = NodePool(
        job, clustersim.load_topology("dgx-h100", {"fabric.tree": str(file)}), CampaignSettings(days=1)
    )
    assert (nodes.nodes_in["switch"], nodes.switches) == (3, 2)
