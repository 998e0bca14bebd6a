"""A cluster as a NetworkX graph of GPUs, NICs and switches.

Interchangeable switches (a node's NVSwitches, a pod's spines) are one vertex and their cables one trunk. With
traffic spread in proportion to capacity that is exact, and it keeps a route to a handful of links.
"""

from dataclasses import dataclass
from typing import Literal

import networkx as nx

from clustersim.spec.topology import Link, Topology

Part = Literal["gpu", "switch", "nic", "leaf", "spine", "core"]
Vertex = tuple[Part, int]
Tier = Literal["scale_up", "nic", "leaf", "spine", "core"]

HEIGHT: dict[Part, int] = {"gpu": 0, "switch": 1, "nic": 1, "leaf": 2, "spine": 3, "core": 4}


@dataclass(frozen=True, eq=False)
class Trunk:
    """The cables between two vertices, kept on the edge as `trunk`."""

    tier: Tier
    bandwidth: float  # of payload, over all cables, each way
    latency: float
    cables: float


def build_graph(topology: Topology, gpus: int) -> "nx.Graph[Vertex]":
    node, fabric = topology.node, topology.fabric
    graph: nx.Graph[Vertex] = nx.Graph()
    graph.add_nodes_from(("gpu", gpu) for gpu in range(gpus))

    def connect(lower: Part, upper: Part, parents: list[int], trunk: Trunk) -> int:
        graph.add_edges_from((((lower, child), (upper, up)) for child, up in enumerate(parents)), trunk=trunk)
        return max(parents) + 1

    def cables(tier: Tier, link: Link, count: float = 1) -> Trunk:
        return Trunk(tier, link.bandwidth * link.efficiency * count, link.latency, count)

    nodes = connect(
        "gpu", "switch", [gpu // node.gpus for gpu in range(gpus)], cables("scale_up", node.scale_up)
    )
    if nodes == 1:
        return graph
    gpus_per_nic = node.gpus // node.nics
    nics = connect("gpu", "nic", [gpu // gpus_per_nic for gpu in range(gpus)], cables("nic", node.nic))

    rails = node.nics if fabric.wiring == "rail" else 1
    leaf_of_nic = [nic // node.nics // fabric.nodes_per_leaf * rails + nic % rails for nic in range(nics)]
    leaves = connect("nic", "leaf", leaf_of_nic, cables("leaf", node.nic))

    uplinks = fabric.nodes_per_leaf * node.nics / rails / fabric.leaf_oversubscription
    leaves_per_pod = fabric.nodes_per_pod // fabric.nodes_per_leaf * rails if fabric.nodes_per_pod else leaves
    pod_of_leaf = [leaf // leaves_per_pod for leaf in range(leaves)]
    pods = connect("leaf", "spine", pod_of_leaf, cables("spine", node.nic, uplinks))
    if pods > 1:
        pod_uplinks = uplinks * leaves_per_pod / fabric.pod_oversubscription
        connect("spine", "core", [0] * pods, cables("core", node.nic, pod_uplinks))
    return graph
