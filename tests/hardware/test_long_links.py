"""Sites, and long links in a user's graph. D is a link's delay one way."""

import numpy as np
import pytest
from pytest import approx

from clustersim import Faults, InputError, Program, load_topology, run_program, time_collective
from clustersim.hardware.communicators import Communicators
from clustersim.hardware.inventory import count_parts
from clustersim.hardware.network import Network
from clustersim.ops.collectives import Collective
from tests.hardware.clusters import FAR, NEAR, SIZE, ideal, link, seconds

D = 5e-3


def sites(nodes_per_site, latency=D, bandwidth=100 * FAR, **changes):
    return ideal(
        fabric__nodes_per_site=nodes_per_site,
        fabric__site_bandwidth=bandwidth,
        fabric__site_latency=latency,
        **changes,
    )


def crossings(op, topology, gpus, nodes=None):
    return time_collective(op, topology, gpus, [0], nodes=nodes).rows[0].time_s / D


@pytest.mark.parametrize(
    ("op", "algorithm", "nodes", "times"),
    [
        ("all_reduce", "ring", 2, 4),
        ("all_reduce", "ring", 16, 4),
        ("all_gather", "ring", 16, 2),
        ("broadcast", "ring", 16, 1),
        ("all_to_all", "auto", 16, 1),
        ("send_recv", "auto", 16, 1),
        ("all_reduce", "direct", 16, 2),
        ("all_reduce", "hierarchical", 2, 2),
        *(("all_reduce", "tree", *each) for each in ((2, 2), (4, 4), (16, 4), (6, 6), (12, 8), (22, 10))),
    ],
)
def test_the_delay_is_paid_as_often_as_the_longest_path_crosses(op, algorithm, nodes, times):
    assert crossings(op, sites(nodes // 2, collectives__algorithm=algorithm), 8 * nodes) == approx(times)


@pytest.mark.parametrize(
    ("op", "algorithm", "ranks", "times"),
    [("all_gather", "ring", 2, 1), ("all_reduce", "ring", 4, 3), ("all_gather", "pat", 8, 2)],
)
def test_with_one_rank_a_node_a_slice_may_stop_short_of_a_crossing(op, algorithm, ranks, times):
    topology = sites(ranks // 2, collectives__algorithm=algorithm)
    assert crossings(op, topology, ranks, nodes=ranks) == approx(times)


@pytest.mark.parametrize(("algorithm", "times"), [("ring", 4), ("tree", 4), ("direct", 2)])
def test_a_long_link_in_a_graph_is_paid_in_the_same_way(algorithm, times):
    gpus = [f"gpu{number}" for number in range(8)]
    links = [link(gpus[:4], "west", FAR), link(gpus[4:], "east", FAR), link("west", "east", FAR, latency=D)]
    topology = ideal(
        graph={"gpus": 8, "switches": ["west", "east"], "links": links}, collectives__algorithm=algorithm
    )
    assert crossings("all_reduce", topology, 8) == approx(times, rel=0.005)


def test_in_a_line_of_sites_the_farthest_two_decide_an_all_to_all():
    links = [link("gpu0", "gpu1", NEAR, latency=D), link("gpu0", "gpu2", NEAR, latency=2 * D)]
    assert crossings("all_to_all", ideal(graph={"gpus": 3, "links": links}), 3) == approx(3, rel=0.001)


def test_only_the_groups_that_cross_pay():
    pairs = Communicators(Network(sites(3), 48), np.array([[0, 8], [16, 24], [32, 40]]))
    by_way = pairs.algorithms(Collective("", "send_recv", "pairs", 0))
    assert [by_way[way].latency for way in pairs.way_of_group] == approx([0, D, 0])


@pytest.mark.parametrize(
    ("algorithm", "buffers"), [("ring", 2 * 31 / 32), ("tree", 2), ("hierarchical", 1.5)]
)
@pytest.mark.parametrize("kind", ["fat_tree", "rail_only"])
def test_a_thin_link_holds_back_the_bytes_that_cross_it(algorithm, buffers, kind):
    topology = sites(2, 0, FAR, collectives__algorithm=algorithm, fabric__kind=kind)
    assert seconds("all_reduce", topology, 32) == approx(buffers * SIZE / FAR)


@pytest.mark.parametrize("mebibytes", [2, 4])
def test_sixteen_channels_have_a_buffer_each_in_flight(mebibytes):
    topology = sites(2, 0.5e-3, collectives__buffer=mebibytes * 2**20)  # 100 km
    rate = 16 * mebibytes * 2**20 / 1e-3
    assert seconds("all_gather", topology, 32) == approx(1e-3 + 31 / 32 * SIZE / rate)


def test_sharp_does_not_reach_across_sites():
    def chosen(gpus):
        topology = sites(4, 0, fabric__sharp_efficiency=1, collectives__algorithm="collnet")
        return time_collective("all_reduce", topology, gpus, [SIZE]).rows[0].algorithm

    assert chosen(32) == "collnet" != chosen(64)


def test_each_site_has_leaves_and_spines_of_its_own():
    """Three nodes and two, under leaves of two: 3 rows of 8 leaves. The link is 4 cables of a NIC's rate."""
    parts = count_parts(Network(sites(3, D, 4 * FAR, fabric__nodes_per_leaf=2), 40))
    assert parts.nics == 40
    assert parts.cables_by_tier == {"leaf": 40, "spine": 40, "long_haul": 4}
    assert parts.switches_by_tier == {"leaf": 24, "spine": 2, "long_haul": 2}


@pytest.mark.parametrize("fold", [True, False])
def test_faults_reach_the_long_link_and_a_way_round_pays_twice(fold):
    def end(size, **faults):
        program = Program(48)
        for pair in ([0, 16], [24, 40]):  # sites 0 and 1; sites 1 and 2
            program.wait(program.collective("all_gather", pair, size))
        topology = sites(2, D, FAR / 10, collectives__buffer="1 GiB")
        return run_program(program, topology, faults=Faults(**faults), fold=fold).end_s

    assert end(SIZE, slow_links={"site1-site2": 0.5}) == approx(D + SIZE / 2 / (FAR / 20))
    assert end(8) == approx(D, rel=1e-4)
    window = {"start": D / 2, "end": 1, "dead_links": ["site1-site2"]}
    assert end(8, windows=[window]) == approx(D / 2 + 2 * D / 2, rel=1e-4)


def test_a_job_within_one_site_is_told_so():
    (warning,) = time_collective("all_reduce", sites(4), 32).warnings
    assert "fit in one site" in warning


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("dgx-h100", {"fabric.nodes_per_site": 2}, "site_bandwidth.*is needed"),
        ("dgx-h100", {"fabric.nodes_per_site": 2, "fabric.site_bandwidth": 1e9}, "site_latency.*is needed"),
        ("dgx-h100", {"fabric.site_latency": "1 ms"}, "needs fabric.nodes_per_site"),
        ("dgx-h100", {"collectives.buffer": "8 MiB"}, "needs fabric.nodes_per_site or a graph"),
        ("h100-dragonfly", {"fabric.nodes_per_site": 2}, "other than dragonfly"),
    ],
)
def test_incomplete_sites_are_refused(preset, settings, cause):
    with pytest.raises(InputError, match=cause):
        load_topology(preset, settings)


def test_too_many_sites_are_refused():
    with pytest.raises(InputError, match="65 sites"):
        time_collective("all_reduce", sites(1), 8 * 65)
