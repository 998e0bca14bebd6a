"""Each algorithm's bytes on each link, counted by hand, and when NCCL takes it."""

import numpy as np
import pytest
from pytest import approx

from clustersim import load_topology, time_collective
from clustersim.hardware.communicators import Communicators
from clustersim.hardware.network import Network
from clustersim.hardware.traffic import Pattern, pat_steps, tree_parents
from tests.hardware.clusters import FAR, NEAR, SIZE, ideal, seconds

NVLS = {"collectives__in_switch_efficiency": 1}
SHARP = {"fabric__sharp_efficiency": 1}


def loads(pattern, members, topology=None):
    """Bytes on each link, by its name, for each byte moved."""
    network = Network(topology or ideal(), max(members) + 1)
    _, link, share = Communicators(network, np.array([members])).traffic(pattern, np.array([0]))
    return {network.name(each): own for each, own in zip(link.tolist(), share.tolist(), strict=True)}


def row(topology, gpus, op="all_reduce", size=SIZE, nodes=None):
    return time_collective(op, topology, gpus, [size], nodes=nodes).rows[0]


def test_the_two_trees_are_mirrored_or_shifted():
    assert tree_parents(8).tolist() == [[0, 2, 4, 2, 0, 6, 4, 6], [1, 3, 1, 7, 5, 3, 5, 7]]
    assert tree_parents(5).tolist() == [[0, 2, 4, 2, 0], [1, 1, 3, 0, 3]]


@pytest.mark.parametrize(("nodes", "buffers"), [(2, 1), (3, 1.5), (4, 2), (5, 2), (22, 2)])
def test_the_busiest_node_of_a_tree_sends_up_to_two_buffers(nodes, buffers):
    found = loads(Pattern("tree"), range(8 * nodes))
    sent = [found[f"gpu{gpu} > nic{gpu}"] for gpu in range(8 * nodes)]
    assert max(sent) == approx(buffers / 8)
    assert sum(sent) == approx(2 * (nodes - 1))  # each edge of two trees carries half, up and down
    assert found["gpu3 > switch0"] == approx(2 * 7 / 8)  # it is at an end of two of the eight chains


def test_a_tree_is_no_faster_than_the_middle_of_a_chain():
    topology = ideal(collectives__algorithm="tree", node__nic__bandwidth=NEAR)
    assert seconds("all_reduce", topology, 16) == approx(2 * SIZE / NEAR)


def test_with_four_nics_a_tree_has_half_the_channels_that_fill_nvlink():
    topology = ideal(collectives__algorithm="tree", node__nic__bandwidth=NEAR, node__nics=4)
    assert seconds("all_reduce", topology, 16) == approx(2 * SIZE / (NEAR / 2))


def test_an_nvls_tree_sends_a_buffer_and_a_slice_to_the_switch():
    found = loads(Pattern("tree", heads=4), range(16), ideal(node__nics=4))
    assert (found["gpu0 > switch0"], found["gpu1 > switch0"]) == approx((1 + 1 / 4, 1))
    assert [found[f"nic{nic} > leaf{nic}"] for nic in range(4)] == approx([1 / 4] * 4)


def test_two_nodes_beat_their_nics_with_an_nvls_tree():
    found = row(ideal(**NVLS), 16)
    assert (found.algorithm, found.time_s) == ("nvls_tree", approx(SIZE / (8 * FAR)))
    assert found.busbw_gb_per_s == approx(2 * 15 / 16 * 80)
    assert row(ideal(**NVLS, node__nic__bandwidth=NEAR), 16).time_s == approx(9 / 8 * SIZE / NEAR)


def test_nccl_takes_a_ring_on_three_nodes_where_a_tree_would_be_faster():
    fast = {"node__scale_up__bandwidth": 10 * NEAR}
    assert seconds("all_reduce", ideal(**fast), 24) == approx(2 * 23 / 24 * SIZE / (8 * FAR))
    forced = ideal(**fast, collectives__algorithm="tree")
    assert seconds("all_reduce", forced, 24) == approx(1.5 * SIZE / (8 * FAR))


def test_reduction_in_a_switch_waits_for_a_chunk_of_every_gpu():
    topology = ideal(**NVLS, collectives__pipeline_fill=SIZE / 8)  # so the chunk is half of the message
    assert row(topology, 8).time_s == approx(9 / 8 * 1.5 * SIZE / NEAR)


def test_a_rack_is_one_node_and_racks_pool_32_nics():
    racks = ideal("gb200-nvl72", placement__gpus_per_node=None, node__nic__bandwidth=1e9)
    assert not any("nic" in name for name in loads(Pattern("ring"), range(72), racks))
    cables = [share for name, share in loads(Pattern("ring"), range(144), racks).items() if "> leaf" in name]
    assert cables == approx([1 / 32] * 64)
    assert seconds("all_gather", racks, 144) == approx(143 / 144 * SIZE / 32e9)


def test_pat_sends_half_to_the_next_rank_and_a_quarter_to_the_one_after():
    assert pat_steps(8) == [(4, 1 / 7), (2, 2 / 7), (1, 4 / 7)]
    assert pat_steps(6) == [(4, 1 / 5), (2, 1 / 5), (1, 3 / 5)]
    found = loads(Pattern("pat"), range(0, 64, 8), ideal(fabric__nodes_per_leaf=4))
    assert found["nic0 > leaf0"] == approx(1)
    assert found["leaf0 > spine0"] == approx((4 * 1 + 2 * 2 + 1 * 4) / 7)  # ranks that cross x their slices


def test_pat_is_for_one_rank_a_node_and_middling_sizes():
    h100 = load_topology("dgx-h100")
    assert row(h100, 64, "all_gather", 2**20, nodes=64).algorithm == "pat"
    assert row(h100, 64, "all_gather", 2**32, nodes=64).algorithm.startswith("ring")
    assert row(h100, 64, "all_gather", 2**20, nodes=32).algorithm.startswith("ring")
    forced = row(ideal(collectives__algorithm="pat"), 8, "reduce_scatter", nodes=8)
    assert forced.time_s == approx(7 / 8 * SIZE / (0.75 * FAR))


@pytest.mark.parametrize("nodes", [4, 16])
def test_with_sharp_a_node_sends_one_buffer_however_many_there_are(nodes):
    found = row(ideal(**SHARP, **NVLS), 8 * nodes)
    assert (found.algorithm, found.time_s) == ("collnet", approx(SIZE / (8 * FAR)))
    assert row(ideal(**SHARP), 8 * nodes).time_s == approx(2 * SIZE / NEAR)  # a chain in each node
    slower = ideal(**NVLS, fabric__sharp_efficiency=0.8)
    assert row(slower, 8 * nodes).time_s == approx(SIZE / (0.8 * 8 * FAR))


def test_with_sharp_a_leaf_sends_up_only_the_sum_of_its_nodes():
    found = loads(Pattern("collnet", heads=8), range(64), ideal(fabric__nodes_per_leaf=4))
    for link in ("nic0 > leaf0", "leaf0 > nic0", "leaf0 > spine0", "leaf8 > spine0", "spine0 > leaf8"):
        assert found[link] == approx(1 / 8)


def test_without_sharp_asking_for_collnet_earns_a_warning():
    (warning,) = time_collective("all_reduce", ideal(collectives__algorithm="collnet"), 32).warnings
    assert "collnet has no effect" in warning


def test_a_domain_is_never_split_in_silence():
    def warnings(count, **placement):
        topology = load_topology("gb200-nvl72", {"placement": placement} if placement else {})
        return " ".join(time_collective("all_reduce", topology, count, [SIZE]).warnings)

    assert "split over 2 (64, 8) by placement.gpus_per_node 64" in warnings(72)
    assert "split over 3 (64, 64, 16)" in warnings(144)
    assert "split over 2 (1, 1) by placement.gpus" in warnings(2, gpus_per_node=None, gpus=[0, 72])
    assert warnings(64) == warnings(128) == warnings(72, gpus_per_node=None) == ""
