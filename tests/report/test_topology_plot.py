import pytest
from pytest import approx

from clustersim import load_topology, plot_topology, simulate
from clustersim.report.plot.topology import sketch
from tests.hardware.clusters import FAR, ideal, islands, link
from tests.jobs import workload


@pytest.mark.parametrize(
    ("preset", "gpus"),
    [("dgx-h100", 4096), ("h100-dragonfly", 600), ("mi300x", 12), ("tpu-v5p", 343), ("a100-pcie", 24)],
)
def test_a_few_boxes_stand_for_every_part_and_the_busiest_link_shows(preset, gpus):
    result = simulate(workload(), load_topology(preset), gpus=gpus)
    use = result.internals.network_use
    boxes, lines = sketch(use, result.step_time_s)
    assert sorted(vertex for box in boxes for vertex in box.vertices) == list(range(len(use.network.graph)))
    assert max(sum(box.row == row for box in boxes) for row in range(-2, 5)) <= 16
    assert max(line.use for line in lines) == approx(result.busiest_links[0].mean_use)


def test_sites_lie_above_their_fabrics():
    sites = ideal(fabric__nodes_per_site=2, fabric__site_bandwidth=FAR, fabric__site_latency=0)
    _, lines = sketch(simulate(workload(), sites, gpus=32).internals.network_use, 1.0)
    assert [(line.one.row, line.other.row) for line in lines if line.tier == "long_haul"] == [(4, 4)]


def test_a_users_scale_up_switches_lie_below_their_gpus():
    boxes, _ = sketch(simulate(workload(), ideal(graph=islands()), gpus=10).internals.network_use, 1.0)
    assert [box.row for box in boxes] == [0] * 10 + [-1] * 2


@pytest.mark.parametrize(
    ("graph", "gpus"),
    [({"gpus": ["$\\x$", "b"], "links": [link("$\\x$", "b", FAR, tier="$\\y$")]}, 2), ({"gpus": 1}, 1)],
)
def test_odd_names_and_a_lone_gpu_are_drawn(graph, gpus, tmp_path):
    plot_topology(simulate(workload(), ideal(graph=graph), gpus=gpus), tmp_path / "cluster.png")
    assert (tmp_path / "cluster.png").read_bytes().startswith(b"\x89PNG")
