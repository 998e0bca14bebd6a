import numpy as np
import pytest
from pytest import approx

from clustersim import load_topology
from clustersim.hardware.communicators import Communicators
from clustersim.hardware.network import Network
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Fanout

NVLINK, NIC = 100e9, 10e9


def seconds_per_byte(pattern, ranks, gpus=32, **overrides):
    links = {"node.scale_up.bandwidth": NVLINK, "node.nic.bandwidth": NIC}
    links |= {"node.scale_up.efficiency": 1, "node.nic.efficiency": 1}
    network = Network(
        load_topology("dgx-h100", links | {k.replace("__", "."): v for k, v in overrides.items()}), gpus
    )
    _, link, share = Communicators(network, np.array([list(ranks)])).traffic(pattern, np.array([0]))
    return (share / network.bandwidth[link]).max()


@pytest.mark.parametrize(
    ("ranks", "rate"),
    [(range(8), NVLINK), (range(32), 8 * NIC), (range(0, 32, 8), NIC), (range(0, 32, 2), 4 * NIC)],
)
def test_rings_use_a_nic_for_each_member_on_a_node(ranks, rate):
    assert seconds_per_byte(Pattern("ring"), ranks) == approx(1 / rate)


def test_gpus_that_share_a_nic_share_its_rate():
    assert seconds_per_byte(Pattern("ring"), range(32), node__nics=4) == approx(1 / (4 * NIC))


def test_an_all_to_all_sends_all_but_its_own_nodes_share_through_the_nic():
    assert seconds_per_byte(Pattern("all_to_all"), range(32)) == approx(24 / 32 / NIC)


def test_an_even_matrix_is_the_plain_all_to_all_and_a_double_receiver_takes_twice_as_long():
    plain = seconds_per_byte(Pattern("all_to_all"), range(8))
    assert seconds_per_byte(Pattern("all_to_all", (1 / 8,) * 8), range(8)) == approx(plain)
    for combine in (False, True):
        doubled = Pattern("all_to_all", (2 / 8,) + (1 / 8,) * 7, combine=combine)
        assert seconds_per_byte(doubled, range(8)) == approx(2 * plain)


def test_an_oversubscribed_leaf_holds_traffic_back():
    fabric = {
        "fabric__wiring": "top_of_rack",
        "fabric__nodes_per_leaf": 1,
        "fabric__leaf_oversubscription": 4,
    }
    assert seconds_per_byte(Pattern("all_to_all"), range(32), **fabric) == approx(4 * 24 / 32 / NIC)


def test_deepep_sends_a_token_to_each_node_that_wants_it_once():
    rng = np.random.default_rng(0)
    nodes_hit = [len({*rng.choice(rng.choice(8, 4, replace=False), 8)} - {0}) for _ in range(4000)]
    pattern = Pattern("all_to_all", fanout=Fanout(choices=8, zones=8, zones_per_item=4, width=1))
    assert seconds_per_byte(pattern, range(64), 64) * NIC == approx(np.mean(nodes_hit), rel=0.02)
