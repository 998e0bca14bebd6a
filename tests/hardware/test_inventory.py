import pytest

from clustersim import load_topology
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
