"""A cluster's links as arrays, and the way that a flow takes from one GPU to another."""

from collections.abc import Mapping

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.graph import NIC, Trunk, build_graph, installed_gpus
from clustersim.hardware.link_faults import link_speeds
from clustersim.hardware.routing import Floats, Hops, Indices, Router, TorusRouter
from clustersim.hardware.torus import Torus
from clustersim.ops.hashing import mix
from clustersim.spec.fabric import HOST, SCALE_UP
from clustersim.spec.topology import Topology

__all__ = ["HOST", "Floats", "Indices", "Network"]

_DETOURS = {"local": 1, "global": 2}  # a dragonfly's adaptive routing
_BUILT_TIERS = (SCALE_UP, NIC, "leaf", "spine", "core", "local", "global")


class Network:
    """A lane is a trunk, or under ECMP one of its cables. Lane n is link 2n one way, and 2n + 1 back.

    After those come each GPU's two links to and from its host, and each host's memory.
    """

    def __init__(
        self,
        topology: Topology,
        gpus: int,
        seed: int = 0,
        slow_links: Mapping[str, float] | None = None,
        slow_nics: Mapping[int, float] | None = None,
    ) -> None:
        """`gpus` are needed, and more may be installed. `slow_nics` are those of the GPUs so numbered."""
        self.topology, self.gpus, self._seed = topology, installed_gpus(topology, gpus), seed
        self.graph = build_graph(topology, self.gpus)
        self.vertices = list(self.graph)
        number = {vertex: index for index, vertex in enumerate(self.vertices)}
        edges: list[tuple[str, str, Trunk]] = list(self.graph.edges(data="trunk"))
        self.trunks: list[Trunk] = [trunk for _, _, trunk in edges]
        self.ends = np.array([(number[one], number[other]) for one, other, _ in edges], np.int64).reshape(
            -1, 2
        )

        kinds = {trunk: index for index, trunk in enumerate(dict.fromkeys(self.trunks))}
        kind = np.array([kinds[trunk] for trunk in self.trunks], np.int64)
        named = [link.tier for link in topology.graph.links] if topology.graph else _BUILT_TIERS
        self.tiers = [tier for tier in dict.fromkeys(named) if any(trunk.tier == tier for trunk in kinds)]
        self.tier_of_edge = np.array([self.tiers.index(trunk.tier) for trunk in kinds], np.int64)[kind]
        self.cables: Floats = np.array([float(trunk.cables) for trunk in kinds])[kind]
        self._latency = np.array([trunk.latency for trunk in kinds])[kind]
        width = np.array([trunk.bandwidth for trunk in kinds])[kind] * self._speeds(
            slow_links or {}, slow_nics or {}
        )

        in_node = np.array([trunk.tier == SCALE_UP for trunk in kinds], bool)[kind]
        adaptive = topology.fabric.routing == "spread" and not topology.graph
        detours = np.array([_DETOURS.get(trunk.tier, 0) * adaptive for trunk in kinds], np.int64)[kind]
        self.node_of = self._find_nodes(in_node)
        self.torus, self._inner = self._inner_router(np.flatnonzero(in_node), width, detours)
        # A graph of the user's may lead from one node to another through any link.
        outer = np.flatnonzero(~in_node | bool(topology.graph))
        self._outer = Router(len(number), outer, self.ends, width, detours)
        self._lay_out_links(width, in_node)

    @property
    def has_parallel_paths(self) -> bool:
        """Whether ECMP has anything to choose between."""
        return bool(self.node_of.any() and (self._lanes.max() > 1 or self._outer.has_cycles))

    def route(self, source: Indices, target: Indices) -> Hops:
        fabric, hashes = self.topology.fabric, None
        copies = fabric.flows_per_pair
        source, target = source.repeat(copies), target.repeat(copies)
        flows = np.arange(len(source))
        if fabric.routing == "ecmp":
            hashes = _hashed((source * self.gpus + target) * copies + flows % copies, self._seed)
        relay = np.where(
            self.node_of[source] == self.node_of[target], target, self._on_rail_of(source, target)
        )
        hops = Hops.joined(
            self._inner.route(flows, source, relay, None) + self._outer.route(flows, relay, target, hashes)
        )
        if hashes is None:
            return hops
        edge = hops.link // 2
        lane = self._first_lane[edge] + _hashed(hashes[hops.flow], hops.link) % self._lanes[edge]
        return Hops(hops.flow // copies, 2 * lane + hops.link % 2, hops.share / copies)

    def latency(self, source: Indices, target: Indices) -> float:
        """The longest time that a message takes between any of these pairs."""
        hops = self.route(source, target)
        return float(
            np.bincount(
                hops.flow, hops.share * self._latency[self.edge_of_link[hops.link]], minlength=1
            ).max()
        )

    def host_link(self, gpus: Indices, to_host: bool) -> Indices:
        return len(self.edge_of_link) + 2 * gpus + (0 if to_host else 1)

    def host_memory(self, gpus: Indices) -> Indices:
        return len(self.edge_of_link) + 2 * self.gpus + self.node_of[gpus]

    def name(self, link: int) -> str:
        if link < len(self.edge_of_link):
            edge = self.edge_of_link[link]
            tail, head = (self.vertices[end] for end in self.ends[edge, :: -1 if link % 2 else 1])
            cable = f" cable {link // 2 - self._first_lane[edge]}" if self._lanes[edge] > 1 else ""
            return f"{tail} > {head}{cable}"
        gpu, from_host = divmod(link - len(self.edge_of_link), 2)
        if gpu >= self.gpus:
            return f"memory of host {link - len(self.edge_of_link) - 2 * self.gpus}"
        return f"host > {self.vertices[gpu]}" if from_host else f"{self.vertices[gpu]} > host"

    def _speeds(self, slow_links: Mapping[str, float], slow_nics: Mapping[int, float]) -> Floats:
        by_name = {self.vertices[gpu]: speed for gpu, speed in slow_nics.items()}
        if slow := link_speeds(self.graph, slow_links, by_name, has_nics=not self.topology.graph):
            return np.array([slow.get(frozenset(edge), 1.0) for edge in self.graph.edges])
        return np.ones(len(self.ends))

    def _find_nodes(self, in_node: NDArray[np.bool_]) -> Indices:
        if not self.topology.graph:
            return np.arange(self.gpus) // self.topology.node.gpus
        joined: nx.Graph[int] = nx.empty_graph(self.gpus)
        joined.add_edges_from(self.ends[in_node].tolist())
        node_of = np.zeros(self.gpus, np.int64)
        for node, members in enumerate(nx.connected_components(joined)):
            node_of[[member for member in members if member < self.gpus]] = node
        return node_of

    def _inner_router(
        self, edges: Indices, width: Floats, detours: Indices
    ) -> tuple[Torus | None, Router | TorusRouter]:
        node = self.topology.node
        if node.scale_up.kind != "torus":
            return None, Router(len(self.vertices), edges, self.ends, width, detours)
        torus = Torus.of(node.scale_up, min(self.gpus, node.gpus))
        return torus, TorusRouter(torus, self.gpus, edges, self.ends)

    def _lay_out_links(self, width: Floats, in_node: NDArray[np.bool_]) -> None:
        hashed = (self.topology.fabric.routing == "ecmp") & ~in_node  # scale-up links stripe every transfer
        self._lanes = np.maximum(1, np.round(self.cables * hashed)).astype(np.int64)
        self._first_lane = np.cumsum(self._lanes) - self._lanes
        self.edge_of_link = np.arange(len(width)).repeat(2 * self._lanes)
        host = self.topology.node.host
        at_hosts = [
            np.full(2 * self.gpus, host.bandwidth),
            np.full(self.node_of.max() + 1, host.memory_bandwidth),
        ]
        self.bandwidth: Floats = np.concatenate([(width / self._lanes)[self.edge_of_link], *at_hosts])
        self.tier_of_link = np.full(len(self.bandwidth), len(self.tiers))
        self.tier_of_link[: len(self.edge_of_link)] = self.tier_of_edge[self.edge_of_link]
        self.tiers.append(HOST)

        # A switch's uplink that is as wide as all that feeds it can never be the bottleneck.
        children = np.flatnonzero(self._outer.link_up >= 0)
        up = self._outer.link_up[children]
        fed = np.bincount(self.ends.ravel()[up ^ 1], width[up // 2], len(self.vertices))
        ample = np.zeros(len(width), bool)
        ample[up // 2] = (children >= self.gpus) & (width[up // 2] >= fed[children] * (1 - 1e-12))
        self.can_saturate = np.ones(len(self.bandwidth), bool)
        self.can_saturate[: len(self.edge_of_link)] = ~(ample & (self._lanes == 1))[self.edge_of_link]

    def _on_rail_of(self, source: Indices, target: Indices) -> Indices:
        """The GPU that a flow leaves its node from: NCCL's PXN first moves it to the target's rail."""
        node = self.topology.node
        if self.topology.graph or self.topology.fabric.wiring != "rail":
            return source
        gpus_per_nic = node.gpus // node.nics
        relay = source - source % node.gpus + target % node.gpus
        return np.where(relay // gpus_per_nic == source // gpus_per_nic, source, relay)


def _hashed(values: Indices, salt: Indices | int) -> Indices:
    """Non-negative numbers that look random and depend only on their arguments."""
    salted = mix(mix(values.astype(np.uint64)) + np.asarray(salt).astype(np.uint64))
    return (salted >> np.uint64(1)).astype(np.int64)
