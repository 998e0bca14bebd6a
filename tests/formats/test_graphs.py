import re
from pathlib import Path

import networkx as nx
import pytest
from pytest import approx

from clustersim import InputError, load_topology, simulate
from tests.hardware.clusters import FAR, SIZE, ideal, islands, link, seconds
from tests.jobs import workload

MANUAL = Path(__file__).parents[2] / "docs" / "topologies.md"


def star(gpus=4, **attributes):
    graph = nx.Graph()
    graph.add_nodes_from(range(gpus), kind="gpu")
    graph.add_edges_from(((gpu, "hub") for gpu in range(gpus)), **attributes)
    return graph


def test_a_networkx_graph_takes_the_place_of_a_presets_wiring():
    topology = ideal("gb200-nvl72", graph=star(bandwidth="80 Gb/s", efficiency=1, latency=0))
    assert seconds("all_gather", topology, 4) == approx(3 / 4 * SIZE / 10e9)


def test_the_manuals_examples_run(tmp_path):
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL))
    (tmp_path / "lab.yaml").write_text(examples["yaml"])
    result = simulate(workload(), load_topology(tmp_path / "lab.yaml"), gpus=6)
    assert result.busiest_links[0].tier == "bridge"
    exec(examples["python"], {})


def test_mixed_devices_wait_for_the_slowest_and_each_has_its_own_memory():
    def step(*a100s):
        graph = star(bandwidth="10 TB/s")
        nx.set_node_attributes(graph, dict.fromkeys(a100s, "azure-ndv4"), "device")
        return simulate(workload(), load_topology("dgx-h100", {"graph": graph}), gpus=4)

    mixed = step(2)
    assert [mixed.rank(rank).device.name for rank in (1, 2)] == ["H100 SXM", "A100-40GB SXM"]
    assert mixed.step_time_s == approx(step(0, 1, 2, 3).step_time_s, rel=0.01)
    assert mixed.capacity_gib == approx(39.4)
    assert mixed.stragglers[0].rank == 2


def changed(*links, **more):
    return islands() | {"links": [*islands()["links"][:2], *links]} | more


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"graph": changed()}, "disconnected: nothing leads from 'gpu0' to gpu4"),
        ({"graph": changed({"connect": "west", "to": "east"})}, "graph.links.2: has no bandwidth"),
        ({"graph": changed(link("west", "east", 0))}, "graph.links.2.bandwidth: must be 1 or more"),
        ({"graph": changed(link("west", "eats", FAR))}, "'eats' is in neither .* did you mean east"),
        ({"graph": changed(link("west", "west", FAR))}, "joins 'west' to itself"),
        ({"graph": changed(link("west", "gpu0", FAR))}, "already joined in the tier 'scale_up'"),
        ({"graph": changed(link("west", "east", FAR, tier="host"))}, "choose another label"),
        ({"graph": changed(switches=["west", "gpu0"])}, "'gpu0' is named 2 times"),
        ({"graph": changed(gpus=0)}, "graph.gpus: .*from 1 to 65536"),
        ({"graph": changed(gpus=10**6)}, "graph.gpus: .*from 1 to 65536"),
        ({"graph": star()}, "the link from 0 to hub has no bandwidth"),
        ({"graph": nx.path_graph(2)}, 'kind="gpu"'),
        ({"graph": star(bandwidth=FAR).to_directed()}, "is directed"),
        ({"graph": star(bandwidth=400)}, "the link from 0 to hub.*400 needs a unit"),
        ({"graph": star(bandwidth=FAR, latancy=0)}, "did you mean latency"),
        ({"graph": star(bandwidth=FAR)}, "needs 8 GPUs, but dgx-h100's graph has only 4"),
        ({"graph": islands(), "node.nic.bandwidth": FAR}, "node.nic: needs no graph"),
        ({"graph": islands(), "placement.scatter": "nodes"}, "cannot be shuffled"),
        ({"graph": islands(), "other_devices": [{"gpus": "gpu10", "device": "h20"}]}, "'gpu10' is not in"),
    ],
)
def test_a_bad_graph_is_refused_by_name(overrides, message):
    with pytest.raises(InputError, match=message):
        simulate(workload(), load_topology("dgx-h100", overrides), gpus=8)


def test_a_graphs_file_takes_overrides_of_its_own_keys(tmp_path):
    path = tmp_path / "pair.yaml"
    path.write_text("base: dgx-h100\ngraph: {gpus: 2, links: [{connect: gpu0, to: gpu1, bandwidth: 1 GB/s}]}")
    faster = {"graph.links": "[{connect: gpu0, to: gpu1, bandwidth: 2 GB/s}]", "fabric.routing": "ecmp"}
    assert load_topology(path, faster).graph.links[0].bandwidth == 2e9
    with pytest.raises(InputError, match="links: must be a list, given whole"):
        load_topology(path, {"graph.links.bandwidth": "2 GB/s"})
