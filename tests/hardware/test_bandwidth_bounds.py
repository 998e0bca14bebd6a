"""A large collective takes as long as its bytes need on the most loaded link, which is found here by hand."""

import pytest
from pytest import approx

from clustersim import load_topology, time_collective
from tests.hardware.clusters import FAR, NEAR, SIZE, ideal, islands, link, seconds

PODS = {"fabric__nodes_per_pod": 4, "fabric__leaf_oversubscription": 1, "fabric__pod_oversubscription": 8}
LINE = {"node__scale_up__dimensions": 1}


def case(name, preset, gpus, ring, all_to_all, **changes):
    """`ring` is a bus bandwidth, and `all_to_all` is seconds per byte of one rank's buffer."""
    return pytest.param(preset, changes, gpus, ring, all_to_all, id=name)


CASES = [
    case("switch", "dgx-h100", 8, NEAR, 7 / 8 / NEAR),
    case("72-GPU domain", "gb200-nvl72", 64, NEAR, 63 / 64 / NEAR),
    case("mesh", "mi300x", 8, 7 * NEAR, 1 / 8 / NEAR),
    case("part of a mesh", "mi300x", 3, 2 * NEAR, 1 / 3 / NEAR),
    # An uplink of 0.6 carries one ring, or half of what its four GPUs send.
    case("PCIe tree", "a100-pcie", 8, 0.6 * NEAR, 4 / 2 / (0.6 * NEAR)),
    # Six links a chip. A quarter of all bytes cross the middle each way, on 2 x 16 links.
    case("torus", "tpu-v5p", 64, 6 * NEAR, 64 / 4 / (32 * NEAR)),
    case("ring", "tpu-v5p", 8, 2 * NEAR, 8 / 4 / (2 * NEAR), **LINE),
    # The ends of a line reach each other through all of it. Its middle link joins 3 chips to 4.
    case("prime torus", "tpu-v5p", 7, NEAR, 3 * 4 / 7 / NEAR),
    case("rail fat tree", "dgx-h100", 512, 8 * FAR, 504 / 512 / FAR),
    case("shared NICs", "dgx-a100-4nic", 32, 4 * FAR, 2 * 24 / 32 / FAR),
    case("rail-only", "h100-rail-only", 512, 8 * FAR, 504 / 512 / FAR),
    case("multi-plane", "h100-rail-only", 512, 8 * FAR, 504 / 512 / FAR, fabric__kind="multi_plane"),
    # A rack's 16 GPUs have 4 uplinks.
    case("4:1 racks", "h100-oversubscribed", 64, 4 * FAR, 16 * 48 / 64 / (4 * FAR)),
    # A pod's 32 GPUs have 4 uplinks.
    case("8:1 pods", "h100-oversubscribed", 128, 4 * FAR, 32 * 96 / 128 / (4 * FAR), **PODS),
    # One group. Each pair of switches has 7 / 7 cables, for one ring or for 16 x 16 pairs of GPUs.
    case(
        "dragonfly",
        "h100-dragonfly",
        128,
        FAR,
        16 * 16 / 128 / FAR,
        fabric__routing="minimal",
        fabric__local_links=7,
    ),
    # Detours share the ring among all 7, of which 6 also carry another pair's second hop.
    case("detours", "h100-dragonfly", 128, 7 / 2 * FAR, 13 / 7 * 16 * 16 / 128 / FAR, fabric__local_links=7),
    # Two groups, with one cable for each of 8 switches. The ring has two ways from the last to the first.
    case("two groups", "h100-dragonfly", 256, None, 128 * 128 / 256 / (8 * FAR), fabric__global_links=1),
    case("islands", "dgx-h100", 10, FAR, 4 * 6 / 10 / FAR, graph=islands()),
]


@pytest.mark.parametrize(("preset", "changes", "gpus", "ring", "all_to_all"), CASES)
def test_large_collectives_reach_the_bound(preset, changes, gpus, ring, all_to_all):
    topology = ideal(preset, **changes)
    if ring:
        assert seconds("all_reduce", topology, gpus) == approx(2 * (gpus - 1) / gpus * SIZE / ring)
    assert seconds("all_to_all", topology, gpus) == approx(SIZE * all_to_all)


def test_parallel_links_are_one_of_their_total_rate():
    def joined_by(*gigabits):
        links = [link("gpu0", "gpu1", f"{rate} Gb/s") for rate in gigabits]
        return seconds("all_reduce", ideal(graph={"gpus": 2, "links": links}), 2)

    assert joined_by(1000, 800, 800, 1000) == approx(joined_by(3600)) == approx(SIZE / 450e9)


@pytest.mark.parametrize(
    ("algorithm", "milliseconds"),
    [("ring", 35), ("direct", 35), ("tree", 35), ("hierarchical", 35), ("in_switch", 22.5)],
)
def test_only_reduction_in_the_switch_beats_a_ring(algorithm, milliseconds):
    """In the switch, a GPU sends its buffer and then its own eighth of the sum."""
    ports = {"node__scale_up__bandwidth": "50 GiB/s", "collectives__algorithm": algorithm}
    topology = ideal(**ports, collectives__in_switch_efficiency=1 if algorithm == "in_switch" else None)
    assert time_collective("all_reduce", topology, 8, [2**30]).rows[0].time_s * 1e3 == approx(milliseconds)


@pytest.mark.parametrize(
    ("algorithm", "through_a_nic"),
    [("ring", 2 * 31 / 32 / 8), ("tree", 2 / 8), ("hierarchical", 2 * 3 / 4 / 8), ("direct", 2 * 24 / 32)],
)
def test_each_algorithm_sends_its_own_share_between_nodes(algorithm, through_a_nic):
    topology = ideal(collectives__algorithm=algorithm, node__scale_up__bandwidth=10 * NEAR)
    (row,) = time_collective("all_reduce", topology, 32, [SIZE]).rows
    assert row.algorithm.startswith(algorithm)
    assert row.time_s == approx(through_a_nic * SIZE / FAR)


def test_a_ring_is_as_fast_as_its_emptiest_nodes_nics():
    assert seconds("all_gather", ideal("h100-rail-only"), 19) == approx(18 / 19 * SIZE / (3 * FAR))


# stas00/ml-engineering
@pytest.mark.parametrize(("gpus", "measured"), [(2, 47.7), (8, 312.9)])
def test_the_mi300x_comes_near_its_measured_bus_bandwidth(gpus, measured):
    (row,) = time_collective("all_reduce", load_topology("mi300x"), gpus, [2**32]).rows
    assert row.busbw_gb_per_s == approx(measured, rel=0.15)
