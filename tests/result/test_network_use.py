import pytest
from pytest import approx

from clustersim import Faults, list_presets, load_topology, simulate
from tests.hardware.clusters import FAR, ideal
from tests.jobs import workload

TINY = {"model": {"layers": 2, "hidden": 512, "heads": 8, "vocab": 1024}, "batch__sequence": 512}
PLAIN_DATA_PARALLEL = {"data_parallel__zero": 0, "data_parallel__overlap_grad_reduce": False}


def on_two_racks(faults=None, **changes):
    """32 replicas all-reduce their gradients on rings, with nothing else running."""
    topology = ideal("h100-oversubscribed", collectives__algorithm="ring", **changes)
    return simulate(workload(**PLAIN_DATA_PARALLEL), topology, gpus=32, faults=faults)


def test_each_links_bytes_are_the_sum_routed_over_it():
    result = on_two_racks()
    use = result.internals.network_use
    carried = {use.network.name(link): size for link, size in enumerate(use.bytes)}
    ring = 2 * 31 / 32 * 4 * result.parameters  # gradients are fp32
    assert carried["leaf0 > spine0"] == carried["spine0 > leaf0"] == approx(ring)
    assert carried["nic3 > leaf0"] == approx(ring / 8)
    assert carried["gpu3 > switch0"] == approx(ring)
    by_tier = {"scale_up": 32 * 2 * ring, "nic": 8 * ring, "leaf": 8 * ring, "spine": 4 * ring}
    assert {tier.tier: tier.bytes for tier in result.tiers} == approx(by_tier)
    assert sum(group.bytes for group in result.groups) == approx(sum(by_tier.values()))
    assert result.busiest_links[0].mean_use == approx(ring / (4 * FAR) / result.step_time_s)


def test_the_bottleneck_peaks_at_its_full_rate_and_the_rest_in_proportion():
    """4 uplinks hold the rings to 40 GB/s. Each of 8 NICs then carries 5, and each NVLink all 40."""
    peaks = {tier.tier: tier.peak_use for tier in on_two_racks().tiers}
    assert peaks == approx({"spine": 1, "leaf": 0.5, "nic": 0.5, "scale_up": 0.4})


def test_a_halved_trunk_becomes_the_bottleneck():
    just_enough = {"fabric__leaf_oversubscription": 2}
    healthy = on_two_racks(**just_enough)
    halved = on_two_racks(Faults(slow_links={"leaf1-spine0": 0.5}), **just_enough)
    assert halved.busiest_links[0].link in ("leaf1 > spine0", "spine0 > leaf1")
    assert halved.stages[0].exposed_comm_s == approx(2 * healthy.stages[0].exposed_comm_s, rel=1e-3)


def test_faster_scale_up_links_help_a_job_whose_experts_span_nodes():
    job = workload("mixtral-8x7b", parallel={"tensor": 2, "expert": 8, "sequence": True})
    slow, fast = (
        simulate(job, load_topology("dgx-h100", {"node.scale_up.bandwidth": rate}), gpus=16).step_time_s
        for rate in ("450 GB/s", "900 GB/s")
    )
    assert fast < slow


@pytest.mark.parametrize(
    ("preset", "gpus", "unused"),
    [
        ("dgx-h100", 1, 7),
        ("dgx-h100", 11, 5),
        ("gb200-nvl72", 128, 16),
        ("tpu-v5p", 1, 0),
        ("tpu-v5p", 13, 0),
    ],
)
def test_a_job_gets_whole_nodes_but_a_torus_is_cut_to_size(preset, gpus, unused):
    result = simulate(workload(**TINY), load_topology(preset), gpus=gpus)
    assert result.unused_gpus == unused
    assert bool(result.tiers) == (gpus > 1)


@pytest.mark.parametrize("preset", list_presets()["topologies"])
def test_every_preset_runs_at_any_size(preset):
    for gpus in (8, 24, 4096):
        result = simulate(
            workload(**TINY, parallel={"tensor": 2, "pipeline": 2}), load_topology(preset), gpus=gpus
        )
        assert not result.warnings
        assert all(0 < link.mean_use <= link.peak_use <= 1 for link in result.busiest_links)
