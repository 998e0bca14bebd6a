import pytest

from clustersim import InputError, load_topology
from clustersim.hardware.inventory import Parts, count_parts
from clustersim.hardware.network import Network


def parts(preset, gpus, overrides=None):
    return count_parts(Network(load_topology(preset, overrides), gpus))


@pytest.mark.parametrize(
    ("gpus", "switches"),
    [
        (8, {}),
        (256, {"leaf": 8, "spine": 4}),
        (1024, {"leaf": 32, "spine": 16}),
        (2048, {"leaf": 64, "spine": 32}),
        (4096, {"leaf": 128, "spine": 128, "core": 64}),
    ],
)
def test_a_fat_tree_has_the_switches_of_nvidias_superpod(gpus, switches):
    assert parts("dgx-h100", gpus).switches_by_tier == switches


def test_a_non_blocking_tree_has_a_cable_per_nic_in_each_tier():
    counted = parts("dgx-a100-4nic", 320)
    assert (counted.nics, counted.cables_by_tier) == (160, {"leaf": 160, "spine": 160})


def test_each_of_eight_planes_holds_2048_endpoints_on_96_switches():
    assert parts("h100-rail-only", 16_384).switches == 8 * 96


def test_oversubscription_saves_uplinks_and_spines():
    assert parts("h100-oversubscribed", 1024) == Parts(
        1024, {"leaf": 64, "spine": 4}, {"leaf": 1024, "spine": 256}
    )


def test_a_dragonfly_has_one_kind_of_switch():
    assert parts("h100-dragonfly", 1024) == Parts(
        1024, {"leaf": 64}, {"leaf": 1024, "local": 64 * 32 // 2, "global": 64 * 16 // 2}
    )


def test_a_users_graph_is_counted_as_drawn():
    links = [
        {"connect": ["gpu0", "gpu1"], "to": "a", "bandwidth": 1e9, "cables": 2, "tier": "edge"},
        {"connect": "gpu2", "to": "b", "bandwidth": 1e9, "tier": "edge"},
        {"connect": ["a", "b"], "to": "top", "bandwidth": 1e9, "cables": 100, "tier": "core"},
        {"connect": "gpu0", "to": "gpu1", "bandwidth": 1e9, "tier": "scale_up"},
    ]
    graph = {"gpus": 3, "switches": ["a", "b", "top"], "links": links}
    assert parts("dgx-h100", 3, {"graph": graph}) == Parts(
        5, {"edge": 2, "core": 1}, {"edge": 5, "core": 200}
    )


def test_part_filled_leaves_have_no_more_cables_up_than_down():
    assert parts("dgx-h100", 64) == Parts(64, {"leaf": 8, "spine": 1}, {"leaf": 64, "spine": 64})
    assert parts("h100-rail-only", 264) == Parts(264, {"leaf": 16, "spine": 8}, {"leaf": 264, "spine": 264})


def test_one_node_in_a_second_pod_does_not_buy_the_whole_pod():
    counted = parts("dgx-h100", 2056)
    assert counted.cables_by_tier == {"leaf": 2056, "spine": 2056, "core": 2056}
    assert counted.switches_by_tier == {"leaf": 64 + 8, "spine": 64 + 1, "core": 33}


def test_a_part_filled_oversubscribed_leaf_keeps_the_uplinks_that_it_can_fill():
    assert parts("h100-oversubscribed", 24).cables_by_tier == {"leaf": 24, "spine": 2 * 4}


def test_a_dragonfly_that_fits_one_switch_is_that_switch():
    assert parts("h100-dragonfly", 16) == Parts(16, {"leaf": 1}, {"leaf": 16})


def test_a_dragonfly_refuses_a_port_count_that_it_would_ignore():
    with pytest.raises(InputError, match=r"fabric\.switch_ports"):
        load_topology("h100-dragonfly", {"fabric.switch_ports": 32})
