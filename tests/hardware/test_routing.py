from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from pytest import approx

from clustersim import InputError, time_collective
from clustersim.hardware.communicators import Communicators
from clustersim.hardware.inventory import count_parts
from clustersim.hardware.network import Network, routing_warnings
from clustersim.hardware.traffic import Pattern
from tests.hardware.clusters import FAR, SIZE, ideal, islands, link, seconds


def way(network, source, target):
    hops = network.route(np.array([source]), np.array([target]))
    return {network.name(each): share for each, share in zip(hops.link, hops.share, strict=True)}


def path(*vertices):
    return {f"{one} > {other}": 1 for one, other in pairwise(vertices)}


def racks(**changes):
    """Each node has a leaf of its own, with an uplink for each of its 8 NICs."""
    return ideal(
        fabric__wiring="top_of_rack", fabric__nodes_per_leaf=1, collectives__algorithm="ring", **changes
    )


def test_a_flow_changes_rail_within_its_own_node():
    expected = path("gpu0", "switch0", "gpu3", "nic3", "leaf3", "nic11", "gpu11")
    assert way(Network(ideal("h100-rail-only"), 16), 0, 11) == expected


def test_without_rails_a_flow_leaves_through_its_own_nic():
    expected = path("gpu0", "nic0", "leaf0", "spine0", "leaf1", "nic11", "gpu11")
    assert way(Network(racks(), 16), 0, 11) == expected


def test_shortest_paths_share_a_flow_by_capacity():
    links = [link(["gpu0", "gpu1"], "wide", 3 * FAR), link(["gpu0", "gpu1"], "narrow", FAR)]
    network = Network(ideal(graph={"gpus": 2, "switches": ["wide", "narrow"], "links": links}), 2)
    assert way(network, 0, 1) == {
        "gpu0 > wide": 0.75,
        "wide > gpu1": 0.75,
        "gpu0 > narrow": 0.25,
        "narrow > gpu1": 0.25,
    }


@pytest.mark.parametrize("seed", range(5))
def test_on_any_graph_a_flow_arrives_whole_by_shortest_paths(seed):
    graph = nx.connected_watts_strogatz_graph(12, 4, 0.4, seed=seed)
    graph.add_edges_from([(12, seed), (13, 12), (14, 12)])
    nx.set_node_attributes(graph, "gpu", "kind")
    nx.set_edge_attributes(graph, FAR, "bandwidth")
    network = Network(ideal(graph=graph), 15)
    for source, target in [(0, 7), (13, 14), (9, 13), (14, 3)]:
        shares = way(network, source, target)
        assert sum(shares.values()) == approx(nx.shortest_path_length(graph, source, target))
        assert sum(share for name, share in shares.items() if name.endswith(f"> {target}")) == approx(1)


@pytest.mark.parametrize("groups", [64, 65])
def test_pooling_a_large_dragonflys_global_cables_keeps_their_load(groups):
    """Of a flow's ways to another group, one has one hop and the rest have two."""
    fabric = {"nodes_per_leaf": 1, "leaves_per_group": 1, "global_links": 128}
    network = Network(ideal("h100-dragonfly", fabric=fabric, node={"gpus": 1, "nics": 1}), groups)
    _, used, share = Communicators(network, np.arange(groups)[None]).traffic(
        Pattern("all_to_all"), np.array([0])
    )
    is_global = network.tier_of_link[used] == network.tiers.index("global")
    hops = (1 + 2 * (groups - 2)) / (groups - 1)
    load = (share / network.bandwidth[used])[is_global]
    assert load * FAR == approx((groups - 1) / groups * hops / 128)
    assert (count_parts(network).switches, count_parts(network).cables) == (groups, groups + groups * 64)
    assert bool(list(routing_warnings(network))) == (groups > 64)


def test_ecmp_flows_collide_as_balls_in_bins_do():
    """The fullest of 8 bins with 8 balls holds 2.6 on average, and of four such sets of bins, 3.3."""
    spread, hashed = seconds("all_gather", racks(), 16), racks(fabric__routing="ecmp")
    fullest = np.array([seconds("all_gather", hashed, 16, seed) / spread for seed in range(40)])
    balls = np.random.default_rng(0).multinomial(8, [1 / 8] * 8, (4000, 4))
    assert fullest == approx(fullest.round())
    assert fullest.mean() == approx(balls.max(axis=(1, 2)).mean(), abs=0.35)


def test_the_seed_alone_decides_the_hashes():
    times = [seconds("all_to_all", racks(fabric__routing="ecmp"), 32, seed) for seed in (1, 1, 2, 3, 4)]
    assert times[0] == times[1]
    assert len(set(times)) > 1


def test_many_flows_for_each_pair_come_near_to_spreading():
    many = racks(fabric__routing="ecmp", fabric__flows_per_pair=64)
    assert 1 < seconds("all_gather", many, 16) / seconds("all_gather", racks(), 16) < 1.4


def test_ecmp_leaves_scale_up_links_striped():
    links = [link([f"gpu{gpu}" for gpu in range(4)], "switch", FAR, cables=18, tier="scale_up")]
    topology = ideal(graph={"gpus": 4, "switches": ["switch"], "links": links}, fabric__routing="ecmp")
    assert seconds("send_recv", topology, 4) == approx(SIZE / (18 * FAR))


@pytest.mark.parametrize(
    ("preset", "gpus", "routing", "idle"),
    [
        ("dgx-h100", 8, "ecmp", True),
        ("h100-rail-only", 64, "ecmp", True),
        ("h100-oversubscribed", 64, "ecmp", False),
        ("h100-oversubscribed", 64, "minimal", True),
        ("h100-dragonfly", 64, "minimal", False),
    ],
)
def test_routing_with_nothing_to_choose_earns_a_warning(preset, gpus, routing, idle):
    result = time_collective("all_reduce", ideal(preset, fabric__routing=routing), gpus, [SIZE])
    assert any(f"{routing} has no effect" in warning for warning in result.warnings) == idle


def slowed(topology, gpus, **faults):
    healthy, network = Network(topology, gpus), Network(topology, gpus, **faults)
    speeds = network.bandwidth / healthy.bandwidth
    return {network.name(each): speeds[each] for each in np.flatnonzero(speeds != 1)}


def test_a_shared_nic_is_slowed_once_for_all_its_gpus():
    found = slowed(ideal("dgx-a100-4nic"), 16, slow_nics={2: 0.5, 3: 0.8})
    assert found == {"nic1 > leaf1": 0.5, "leaf1 > nic1": 0.5}


def test_a_slow_link_may_join_vertices_with_hyphens_in_their_names():
    graph = {"gpus": ["a-1", "b-1"], "links": [link("a-1", "b-1", FAR)]}
    assert slowed(ideal(graph=graph), 2, slow_links={"b-1-a-1": 0.5}) == {"a-1 > b-1": 0.5, "b-1 > a-1": 0.5}


@pytest.mark.parametrize(
    ("topology", "faults", "message"),
    [
        (racks(), {"slow_links": {"leaf1 > spine0": 0.5}}, "did you mean leaf1-spine0"),
        (racks(), {"slow_links": {"uplink": 0.5}}, "as in gpu0-switch0, .*leaf0-spine0"),
        (ideal(graph=islands()), {"slow_nics": {0: 0.5}}, "gpu0 has no NIC"),
    ],
)
def test_a_fault_on_a_missing_part_is_refused(topology, faults, message):
    with pytest.raises(InputError, match=message):
        Network(topology, 10, **faults)
