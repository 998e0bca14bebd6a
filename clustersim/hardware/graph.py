"""A cluster as a NetworkX graph of GPUs, NICs and switches.

Interchangeable switches (a node's NVSwitches, a pod's spines) are one vertex and their cables one trunk. With
traffic spread in proportion to capacity that is exact, and it keeps a route to a handful of links.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import networkx as nx

from clustersim.hardware.torus import Torus
from clustersim.hardware.tree import gpus_in_tree, uplinks_of
from clustersim.spec.constants import constant
from clustersim.spec.errors import require
from clustersim.spec.fabric import SCALE_UP, Fabric, Graph, Link
from clustersim.spec.topology import Topology
from clustersim.spec.tree import hosts_of

NIC = "nic"  # the tier of a GPU's way to its NIC, which is no cable
POOL = "pool"  # the kind of vertex that stands for a large dragonfly's global cables, and is no switch
BORDER = "border"  # the tier from the top of a site's fabric to its long links, which is no cable either
LONG_HAUL = "long_haul"
MOST_SITES = 64  # moves no result: each two have a link
_LONGEST_LOCAL = constant(
    "collectives",
    2e-6,
    "of the latency of a graph's link between nodes, all past {:g} s is paid once a crossing",
)
_LONGEST_SWITCH_HOP = constant(
    "collectives", 1e-6, "a link between switches has a NIC's latency, up to {:g} s: the rest is the host's"
)
MOST_GROUPS_APART = constant("collectives", 64, "a dragonfly of over {} groups pools its global cables")


@dataclass(frozen=True, eq=False)
class Trunk:
    """The cables between two vertices, kept on the edge as `trunk`."""

    tier: str
    bandwidth: float  # of payload, over all cables, each way
    latency: float  # which a protocol's handshakes multiply
    cables: float = 1
    delay: float = 0.0  # of a long link, paid once by whatever crosses it

    @classmethod
    def of(cls, tier: str, link: Link, cables: float = 1) -> "Trunk":
        return cls(tier, link.payload * cables, link.latency, cables)


def installed_gpus(topology: Topology, needed: int) -> int:
    """A job gets whole nodes, except that a torus is cut to its size."""
    node = topology.node
    if topology.graph:
        return len(topology.graph.gpus)
    if topology.fabric.tree:
        most = gpus_in_tree(topology)
        problem = f"the job reaches {needed:,} GPUs, but fabric.tree has only {most:,} in whole nodes"
        require(needed <= most, "gpus", f"{problem}; use fewer")
    if node.scale_up.kind == "torus" and node.scale_up.shape is None and needed <= node.gpus:
        return needed
    return -(-needed // node.gpus) * node.gpus


def build_graph(topology: Topology, gpus: int) -> "nx.Graph[str]":
    """The GPUs are the first vertices, in order."""
    if topology.graph:
        return _users_graph(topology.graph)
    graph: nx.Graph[str] = nx.empty_graph(f"gpu{gpu}" for gpu in range(gpus))
    _add_scale_up(graph, topology, gpus)
    if gpus > topology.node.gpus:
        (_add_tree if topology.fabric.tree else _add_fabric)(graph, topology, gpus)
    return graph


def _connect(graph: "nx.Graph[str]", lower: str, upper: str, parents: list[int], trunk: Trunk) -> int:
    """Join each vertex of one kind to its parent, and return the number of parents."""
    graph.add_edges_from(
        ((f"{lower}{child}", f"{upper}{up}") for child, up in enumerate(parents)), trunk=trunk
    )
    return max(parents) + 1


def _pair(graph: "nx.Graph[str]", kind: str, pairs: Iterable[tuple[int, int]], trunk: Trunk) -> None:
    graph.add_edges_from(((f"{kind}{one}", f"{kind}{other}") for one, other in pairs), trunk=trunk)


def _add_scale_up(graph: "nx.Graph[str]", topology: Topology, gpus: int) -> None:
    scale_up, size = topology.node.scale_up, min(gpus, topology.node.gpus)
    trunk = Trunk.of(SCALE_UP, scale_up)
    if scale_up.kind == "switch":
        _connect(graph, "gpu", "switch", [gpu // size for gpu in range(gpus)], trunk)
    elif scale_up.kind == "pcie_tree":
        per_node = -(-size // scale_up.gpus_per_switch)
        parents = [gpu // size * per_node + gpu % size // scale_up.gpus_per_switch for gpu in range(gpus)]
        switches = _connect(graph, "gpu", "switch", parents, trunk)
        uplink = replace(trunk, bandwidth=trunk.bandwidth * scale_up.uplink_share)
        _connect(graph, "switch", "root", [switch // per_node for switch in range(switches)], uplink)
    else:
        within = list(
            Torus.of(scale_up, size).neighbours()
            if scale_up.kind == "torus"
            else combinations(range(size), 2)
        )
        _pair(
            graph, "gpu", ((first + a, first + b) for first in range(0, gpus, size) for a, b in within), trunk
        )


def leaves_per_row(topology: Topology) -> int:
    """The leaf switches that serve the same nodes: one for each rail."""
    if topology.fabric.tree:
        return len(next(iter(hosts_of(topology.fabric.tree).values())))
    return topology.node.nics if topology.fabric.wiring == "rail" else 1


def _add_fabric(graph: "nx.Graph[str]", topology: Topology, gpus: int) -> None:
    node, fabric = topology.node, topology.fabric
    gpus_per_nic = node.gpus // node.nics
    nics = _connect(
        graph, "gpu", "nic", [gpu // gpus_per_nic for gpu in range(gpus)], Trunk.of(NIC, node.nic)
    )
    rails = leaves_per_row(topology)
    nodes = nics // node.nics
    per_site = min(fabric.nodes_per_site or nodes, nodes)
    rows = -(-per_site // fabric.nodes_per_leaf)  # in a site, each with a leaf for every rail
    row_of_node = [at // per_site * rows + at % per_site // fabric.nodes_per_leaf for at in range(nodes)]
    leaf_of_nic = [row_of_node[nic // node.nics] * rails + nic % rails for nic in range(nics)]
    leaves = _connect(graph, "nic", "leaf", leaf_of_nic, Trunk.of("leaf", node.nic))
    cable = node.nic.model_copy(update={"latency": min(node.nic.latency, _LONGEST_SWITCH_HOP)})
    if fabric.kind == "dragonfly":
        if leaves > 1:
            _add_dragonfly(graph, fabric, cable, leaves)
        return

    planes = 1 if fabric.kind == "fat_tree" else rails
    top, in_site = "leaf", rows * rails
    if in_site > planes:
        uplinks = fabric.nodes_per_leaf * node.nics / rails / fabric.leaf_oversubscription
        in_pod = fabric.nodes_per_pod // fabric.nodes_per_leaf * rails if fabric.nodes_per_pod else in_site
        pods = -(-in_site // in_pod)
        pod_of_leaf = [leaf // in_site * pods + leaf % in_site // in_pod for leaf in range(leaves)]
        spine_of_leaf = [pod * planes + leaf % planes for leaf, pod in enumerate(pod_of_leaf)]
        spines = _connect(graph, "leaf", "spine", spine_of_leaf, Trunk.of("spine", cable, uplinks))
        top = "spine"
        if pods > 1:
            trunk = Trunk.of("core", cable, uplinks * in_pod / planes / fabric.pod_oversubscription)
            core_of_spine = [spine // (pods * planes) * planes + spine % planes for spine in range(spines)]
            _connect(graph, "spine", "core", core_of_spine, trunk)
            top = "core"
    if nodes > per_site:
        _join_sites(graph, topology, top, planes, -(-nodes // per_site))


def _add_tree(graph: "nx.Graph[str]", topology: Topology, gpus: int) -> None:
    node = topology.node
    nic_of_gpu = [gpu * node.nics // node.gpus for gpu in range(gpus)]
    nics = _connect(graph, "gpu", "nic", nic_of_gpu, Trunk.of(NIC, node.nic))
    cable = node.nic.model_copy(update={"latency": min(node.nic.latency, _LONGEST_SWITCH_HOP)})
    trunk = cache(lambda tier, cables: Trunk.of(tier, node.nic if tier == "leaf" else cable, cables))
    for lower, upper, level, tier, cables in uplinks_of(topology, nics):
        graph.add_node(upper, level=level)
        graph.add_edge(lower, upper, trunk=trunk(tier, cables))


def _join_sites(graph: "nx.Graph[str]", topology: Topology, top: str, planes: int, sites: int) -> None:
    """Each two sites have a link, made of cables that are no faster than a NIC."""
    fabric, node = topology.fabric, topology.node
    assert fabric.nodes_per_site and fabric.site_bandwidth and fabric.site_latency is not None
    require(
        sites <= MOST_SITES,
        "fabric.nodes_per_site",
        f"makes {sites:,} sites of this job, and the limit is {MOST_SITES}; raise it",
    )
    all_nics = node.nic.payload * node.nics * fabric.nodes_per_site / planes
    _connect(graph, top, "site", [at // planes for at in range(sites * planes)], Trunk(BORDER, all_nics, 0.0))
    cables = min(
        math.ceil(fabric.site_bandwidth / node.nic.bandwidth - 1e-9), node.nics * fabric.nodes_per_site
    )
    trunk = Trunk(LONG_HAUL, fabric.site_bandwidth, 0.0, cables, fabric.site_latency)
    _pair(graph, "site", combinations(range(sites), 2), trunk)


def _add_dragonfly(graph: "nx.Graph[str]", fabric: Fabric, link: Link, leaves: int) -> None:
    """A group is a full mesh, and a switch shares its global cables among its counterparts in the others."""
    size = fabric.leaves_per_group
    while -(-leaves // size) > size * fabric.global_links + 1:
        size *= 2
    groups = -(-leaves // size)

    def join(tier: str, cables: int, cliques: list[range]) -> None:
        pairs = (pair for clique in cliques for pair in combinations(clique, 2))
        _pair(graph, "leaf", pairs, Trunk.of(tier, link, cables / max(len(cliques[0]) - 1, 1)))

    join("local", fabric.local_links, [range(group * size, (group + 1) * size) for group in range(groups)])
    if fabric.routing != "spread" or groups <= MOST_GROUPS_APART:
        join("global", fabric.global_links, [range(slot, groups * size, size) for slot in range(size)])
        return
    # Each flow would load two links for every other group, so counterparts meet in one vertex instead. Their
    # cables also carry each other's detours, and a cable has two ends.
    hops = 2 - 1 / (groups - 1)
    pooled = Trunk("global", link.payload * fabric.global_links / hops, link.latency, fabric.global_links / 2)
    _connect(graph, "leaf", POOL, [leaf % size for leaf in range(groups * size)], pooled)


def _users_graph(given: Graph) -> "nx.Graph[str]":
    graph: nx.Graph[str] = nx.empty_graph(given.gpus + given.switches)
    for link in given.links:
        for name in link.connect:
            local = link.latency if link.tier == SCALE_UP else min(link.latency, _LONGEST_LOCAL)
            trunk = Trunk(link.tier, link.payload * link.cables, local, link.cables, link.latency - local)
            if graph.has_edge(name, link.to):  # parallel links are loaded in proportion to capacity
                other = graph.edges[name, link.to]["trunk"]
                trunk = Trunk(
                    other.tier,
                    trunk.bandwidth + other.bandwidth,
                    max(trunk.latency, other.latency),
                    trunk.cables + other.cables,
                    max(trunk.delay, other.delay),
                )
            graph.add_edge(name, link.to, trunk=trunk)
    return graph
