"""A cluster's links as arrays, slow and dead ones included, and the way that a flow takes between GPUs."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.graph import (
    BORDER,
    LONG_HAUL,
    MOST_GROUPS_APART,
    NIC,
    POOL,
    Trunk,
    build_graph,
    installed_gpus,
)
from clustersim.hardware.routing import Floats as Floats
from clustersim.hardware.routing import Hops, Router, TorusRouter
from clustersim.hardware.routing import Indices as Indices
from clustersim.hardware.torus import Torus
from clustersim.ops.hashing import mix
from clustersim.spec.errors import InputError, require
from clustersim.spec.fabric import HOST as HOST
from clustersim.spec.fabric import SCALE_UP
from clustersim.spec.topology import Topology

_DETOURS = {"local": 1, "global": 2}  # moves no result: labels for a dragonfly's adaptive routing
_BUILT_TIERS = (SCALE_UP, NIC, "leaf", "spine", "core", "local", "global", BORDER, LONG_HAUL)
_NAMED = 3  # moves no result


Edge = frozenset[str]

_NAMES_COMPARED = 2000  # moves no result


def link_speeds(
    graph: "nx.Graph[str]", slow_links: Mapping[str, float], slow_nics: Mapping[str, float], has_nics: bool
) -> dict[Edge, float]:
    """Each slow edge's share of its healthy bandwidth.

    `slow_nics` names GPUs, and a NIC that several of them share takes the lowest of their speeds. In a graph
    without vertices for NICs, a GPU's links out of its node stand for one.
    """
    speeds: dict[Edge, float] = {}
    for gpu, speed in sorted(slow_nics.items(), key=lambda item: -item[1]):
        outward = [other for other, edge in graph[gpu].items() if edge["trunk"].tier != SCALE_UP]
        require(outward, "slow_nics", f"{gpu} has no NIC, as the job lies within one scale-up domain")
        cables = [(gpu, other) for other in outward]
        if has_nics:
            (nic,) = outward
            cables = [(nic, other) for other, edge in graph[nic].items() if edge["trunk"].tier == "leaf"]
        speeds |= dict.fromkeys(map(frozenset, cables), speed)
    for name, speed in slow_links.items():
        named = edge_named(graph, name, "slow_links")
        speeds[named] = speeds.get(named, 1.0) * speed
    return speeds


def edge_named(graph: "nx.Graph[str]", name: str, key: str) -> Edge:
    # A user's vertex may have hyphens of its own.
    readings = [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "-"]
    edges = {frozenset(ends) for ends in readings if graph.has_edge(*ends)}
    require(len(edges) < 2, key, f"{name!r} could be either of two links; name its ends in the other order")
    if not edges:
        raise InputError(key, f"there is no link {name!r}; {_hint(graph, name)}")
    return edges.pop()


def _hint(graph: "nx.Graph[str]", name: str) -> str:
    start = name.replace(">", "-").partition("-")[0].strip()
    near = [f"{start}-{other}" for other in graph[start]][-_NAMES_COMPARED:] if start in graph else []
    if close := get_close_matches(name[:100], near, n=2):
        return f"did you mean {' or '.join(close)}?"
    example_of_tier: dict[str, str] = {}
    for one, other, edge in graph.edges(data=True):
        example_of_tier.setdefault(edge["trunk"].tier, f"{one}-{other}")
    examples = ", ".join(list(example_of_tier.values())[:8])
    return f"name its two ends, as in {examples}" if examples else "this job has no links"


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
        self._delay = np.array([trunk.delay for trunk in kinds])[kind]
        self.has_long_links = bool(self._delay.any()) or (not topology.graph and LONG_HAUL in self.tiers)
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

    def latencies(self, source: Indices, target: Indices) -> Floats:
        """The seconds that a message takes between each pair, apart from `delays`."""
        return self._along(source, target, self._latency)

    def delays(self, source: Indices, target: Indices) -> Floats:
        """The seconds that a message between each pair spends on long links."""
        return self._along(source, target, self._delay)

    def _along(self, source: Indices, target: Indices, of_edge: Floats) -> Floats:
        hops = self.route(source, target)
        seconds = hops.share * of_edge[self.edge_of_link[hops.link]]
        return np.bincount(hops.flow, seconds, minlength=len(source)).astype(float)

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


class NetworkWithOutages(Network):
    """A flow that would cross a dead link takes the shortest ways left, through any GPU or switch."""

    def cut(self, names: list[str], gpus: Indices) -> None:
        """Kill the links so named. The job's `gpus` must stay connected."""
        dead = {edge_named(self.graph, name, "dead_links") for name in names}
        self._dead = np.array([frozenset(ends) in dead for ends in self.graph.edges])
        alive = np.flatnonzero(~self._dead)
        left: nx.Graph[int] = nx.empty_graph(len(self.vertices))
        left.add_edges_from(self.ends[alive].tolist())
        in_job = set(gpus.tolist())
        reached = max(nx.connected_components(left), key=lambda part: len(part & in_job))
        if apart := [self.vertices[gpu] for gpu in sorted(in_job - reached)]:
            more = f" and {len(apart) - _NAMED:,} more" if len(apart) > _NAMED else ""
            raise InputError(
                "dead_links",
                f"this cuts the cluster in two: no way is left from {', '.join(apart[:_NAMED])}{more} "
                "to the rest; leave a link alive, or for a flap, give it 0.001 in a window's slow_links",
            )
        self._first_link = np.searchsorted(self.edge_of_link, np.arange(len(self.ends) + 1))
        width = np.bincount(self.edge_of_link, self.bandwidth[: len(self.edge_of_link)]).astype(float)
        self._way_round = Router(len(self.vertices), alive, self.ends, width, np.zeros(len(width), np.int64))

    def route(self, source: Indices, target: Indices) -> Hops:
        hops = super().route(source, target)
        broken = np.unique(hops.flow[self._dead[self.edge_of_link[hops.link]]])
        kept = ~np.isin(hops.flow, broken)
        flow, link, share = Hops.joined(self._way_round.route(broken, source[broken], target[broken], None))
        first = self._first_link[link // 2]
        cables = (self._first_link[link // 2 + 1] - first) // 2  # one, unless ECMP tells them apart
        rerouted = Hops(flow, first + 2 * (flow % cables) + link % 2, share)
        return Hops.joined([Hops(hops.flow[kept], hops.link[kept], hops.share[kept]), rerouted])


def routing_warnings(network: Network) -> Iterator[str]:
    """A routing that does nothing is not refused, so that one setting can be tried across fabrics."""
    routing, is_built = network.topology.fabric.routing, not network.topology.graph
    if routing == "minimal" and not (is_built and "local" in network.tiers):
        yield "fabric.routing minimal has no effect: only traffic across a dragonfly takes detours"
    if routing == "ecmp" and not network.has_parallel_paths:
        yield "fabric.routing ecmp has no effect: these GPUs have no parallel paths between nodes"
    if network.topology.fabric.nodes_per_site and not network.has_long_links:
        yield "fabric.nodes_per_site has no effect: these GPUs fit in one site"
    if is_built and f"{POOL}0" in network.graph:
        yield (
            f"a dragonfly of more than {MOST_GROUPS_APART} groups is taken to be evenly loaded; "
            "where only some groups send, their global links may be up to twice as fast"
        )
