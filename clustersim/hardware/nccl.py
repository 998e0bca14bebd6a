"""NCCL's choice of algorithm and protocol for a collective, and the time that it then takes.

As in NCCL's src/graph/tuning.cc, each candidate gets an estimate and the smallest wins.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective
from clustersim.spec.topology import Topology

NEGLIGIBLE_BYTES = 1024  # a message this small is all latency, and loads no link
_BYTES_PER_CHANNEL = 32 * 1024  # small messages use fewer channels, and so fewer SMs
_RING = Pattern("ring")


class _Protocol(NamedTuple):
    """A hop's cost is in one-way latencies: tuning.cc's table, over its entries for a ring with LL."""

    name: str
    payload: float  # share of the wire's bytes that are data rather than flags
    ring_near: float
    ring_far: float
    tree_near: float
    tree_far: float


_LL = _Protocol("LL", 1 / 2, 1.0, 1.0, 1.0, 5.0 / 2.7)
_LL128 = _Protocol("LL128", 120 / 128, 1.9 / 0.6, 4.0 / 2.7, 1.25 / 0.6, 8.5 / 2.7)
_SIMPLE = _Protocol("Simple", 1.0, 3.4 / 0.6, 14 / 2.7, 4.0 / 0.6, 14 / 2.7)
_LL_FABRIC_BANDWIDTH = 20.4e9  # between nodes, a CPU thread checks LL's flags (tuning.cc)
_IN_SWITCH_TRIPS = 25 / 0.6


class Spread(NamedTuple):
    """How a group lies on the cluster."""

    ranks: int
    nodes: int
    fewest_per_node: int
    fabric_latency: float


class Algorithm(NamedTuple):
    name: str
    pattern: Pattern | None
    volume: float  # bytes that the pattern moves, flags included
    latency: float  # all the time in which it does not load links
    sms: int
    in_memory: float  # seconds of each member's memory bandwidth
    polling: float  # seconds that the protocol needs however fast the links are

    def seconds(self, slowest_link: float) -> float:
        """The time when alone, given the pattern's seconds per byte on its most loaded link."""
        return self.latency + max(self.volume * slowest_link, self.in_memory, self.polling)


class _Candidate(NamedTuple):
    name: str
    protocol: _Protocol
    pattern: Pattern
    moved: float
    latency: float


def choose_algorithm(collective: Collective, spread: Spread, topology: Topology) -> Algorithm:
    library, node = topology.collectives, topology.node
    rate = node.scale_up.payload
    if spread.nodes > 1:
        rate = min(rate, node.nic.payload * min(spread.fewest_per_node, node.nics))
    ll_limit = min(library.ll_bandwidth, _LL_FABRIC_BANDWIDTH if spread.nodes > 1 else math.inf)

    def polling(each: _Candidate) -> float:
        return each.moved / ll_limit if each.protocol is _LL else 0.0

    def estimate(each: _Candidate) -> float:
        return each.latency + max(each.moved / each.protocol.payload / rate, polling(each))

    best = min(_candidates(collective, spread, topology), key=estimate)
    sms = library.send_sms if collective.kind in ("send_recv", "shift") else library.sms
    sms = min(sms, math.ceil(collective.bytes / spread.ranks / _BYTES_PER_CHANNEL))
    memory_passes = {"on_host": 0, "to_host": 1, "from_host": 1, "send_recv": 1}.get(collective.kind, 2)
    return Algorithm(
        best.name if best.name in ("copy", "in-switch") else f"{best.name} {best.protocol.name}",
        best.pattern if collective.bytes > NEGLIGIBLE_BYTES else None,
        best.moved / best.protocol.payload,
        library.latency + best.latency,
        0 if collective.group == "self" else sms if collective.sms is None else collective.sms,
        memory_passes * best.moved / topology.device.achieved_bandwidth,
        polling(best),
    )


def _candidates(collective: Collective, spread: Spread, topology: Topology) -> Iterator[_Candidate]:
    kind = collective.kind
    if kind == "to_host" or kind == "from_host" or kind == "on_host":
        yield _Candidate("copy", _SIMPLE, Pattern(kind), collective.bytes, 0.0)
        return
    for protocol in (_LL, _LL128, _SIMPLE):
        if kind not in ("send_recv", "shift", "all_to_all"):
            yield _ring(collective, spread, topology, protocol)
        elif protocol is not _LL128:  # sends and receives do not have it
            yield _direct(collective, spread, topology, protocol)
        if kind == "all_reduce" and spread.nodes > 1:
            yield _tree(collective, spread, topology, protocol)
    if kind == "all_reduce" and spread.nodes == 1 and (share := topology.collectives.in_switch_efficiency):
        # Each GPU sends its whole buffer to be summed, and then its own slice of the sum to be copied to all.
        sent = collective.bytes * (1 + 1 / spread.ranks)
        volume = sent * topology.node.scale_up.efficiency / share
        yield _Candidate("in-switch", _SIMPLE, _RING, volume, _IN_SWITCH_TRIPS * _near(topology))


def _ring(collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    ranks, nodes = spread.ranks, spread.nodes
    laps = 2 if collective.kind == "all_reduce" else 1
    moved = collective.bytes * (1 if collective.kind == "broadcast" else laps * (ranks - 1) / ranks)
    lap = (ranks - nodes) * protocol.ring_near * _near(topology)
    lap += (nodes - 1) * protocol.ring_far * spread.fabric_latency
    latency = laps * lap + _staging(collective.bytes / ranks, topology, protocol)
    return _Candidate("ring", protocol, _RING, moved, latency)


def _tree(collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    """Up and down a chain within each node and a binary tree between nodes. It loads links as a ring does."""
    chain = (spread.ranks / spread.nodes - 1) * protocol.tree_near * _near(topology)
    climb = math.log2(spread.nodes) * protocol.tree_far * spread.fabric_latency
    moved = 2 * collective.bytes / topology.collectives.tree_efficiency
    return _Candidate("tree", protocol, _RING, moved, 2 * (chain + climb))


def _direct(collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    moved, latency = collective.bytes, protocol.ring_far * spread.fabric_latency
    if spread.nodes == 1:
        latency = protocol.ring_near * _near(topology)
        if not collective.fanout:  # DeepEP has kernels of its own
            moved /= topology.collectives.send_efficiency
    pattern = Pattern("pair" if collective.kind == "send_recv" else "shift")
    if collective.kind == "all_to_all":
        pattern = Pattern("all_to_all", collective.shares, collective.fanout, collective.homeward)
        latency += _staging(collective.bytes / spread.ranks, topology, protocol)
    return _Candidate("direct", protocol, pattern, moved, latency)


def _staging(own_slice: float, topology: Topology, protocol: _Protocol) -> float:
    """Time off the links: a rank copies its own slice, and buffers fill before they drain. LL's are tiny."""
    library = topology.collectives
    fill = min(own_slice, library.pipeline_fill) if protocol is not _LL else 0.0
    return (library.local_step * own_slice + fill) / topology.node.scale_up.payload


def _near(topology: Topology) -> float:
    """From a GPU to the scale-up switch, and on to another."""
    return 2 * topology.node.scale_up.latency
