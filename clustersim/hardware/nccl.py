"""NCCL's choice of algorithm and protocol for a collective, and the time that it then takes.

As in NCCL's src/graph/tuning.cc, each candidate gets an estimate and the smallest wins.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import HOST_KINDS, Collective
from clustersim.spec.constants import constant
from clustersim.spec.topology import Topology

_TUNING = "NCCL 2.30, src/graph/tuning.cc"
NEGLIGIBLE_BYTES = constant("collectives", 1024, "up to {} bytes are all latency, and load no link")
_BYTES_PER_CHANNEL = constant(
    "collectives", 32 * 1024, "an SM takes {} bytes or more", "NCCL 2.30, src/enqueue.cc"
)
_MOST_SENT_TO_DIRECTLY = constant("collectives", 1024, "the direct algorithm takes at most {} ranks")
_LL_FABRIC_BANDWIDTH = constant("collectives", 20.4e9, "LL moves {:.3g} B/s at most between nodes", _TUNING)
_IN_SWITCH_TRIPS = constant(
    "collectives", 25 / 0.6, "reduction in the switch takes {:.3g} latencies", _TUNING
)
_MEMORY_PASSES = constant("collectives", 2, "a byte moved crosses memory {} times, or once in a send or copy")
_RING = Pattern("ring")


class _Protocol(NamedTuple):
    """A hop costs a multiple of its link's latency: tuning.cc's entry, over that for a ring with LL."""

    name: str
    payload: float  # share of the wire's bytes that are data rather than flags
    ring_near: float
    ring_far: float
    tree_near: float
    tree_far: float


_HOPS = "{} has {:.0%} payload; near/far hops take {:.3g}/{:.3g} latencies, in a tree {:.3g}/{:.3g}"
_LL, _LL128, _SIMPLE = (
    constant("collectives", protocol, _HOPS, _TUNING)
    for protocol in (
        _Protocol("LL", 1 / 2, 1.0, 1.0, 1.0, 5.0 / 2.7),
        _Protocol("LL128", 120 / 128, 1.9 / 0.6, 4.0 / 2.7, 1.25 / 0.6, 8.5 / 2.7),
        _Protocol("Simple", 1.0, 3.4 / 0.6, 14 / 2.7, 4.0 / 0.6, 14 / 2.7),
    )
)


class Spread(NamedTuple):
    """How a group lies on the cluster. Near is within a node, and far is between nodes."""

    ranks: int
    nodes: int
    even: bool  # every node has as many members
    near_latency: float
    far_latency: float
    near_rate: float  # of one member
    far_rate: float  # of a node's members together
    structure: str  # of a node: a kind of scale-up domain, or "graph"
    grid: tuple[int, ...]  # the sides of the part of a torus that the group fills, if it does


class Algorithm(NamedTuple):
    name: str
    pattern: Pattern | None
    moved: float  # bytes of data that the pattern moves
    volume: float  # what they cost links, in bytes: flags and inefficiency included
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
    efficiency: float = 1.0  # against a ring's rate on the same link
    links: int = 1  # that a member sends on at once, for each that a ring uses
    automatic: bool = True  # False: only if the user asks for it


def choose_algorithm(collective: Collective, spread: Spread, topology: Topology) -> Algorithm:
    if collective.seconds is not None:
        return Algorithm("given", None, 0.0, 0.0, collective.seconds, collective.sms or 0, 0.0, 0.0)
    library = topology.collectives
    rate = min(spread.near_rate, spread.far_rate if spread.nodes > 1 else math.inf)
    ll_limit = min(library.ll_bandwidth, _LL_FABRIC_BANDWIDTH if spread.nodes > 1 else math.inf)

    def polling(each: _Candidate) -> float:
        return each.moved / each.efficiency / ll_limit if each.protocol is _LL else 0.0

    def volume(each: _Candidate) -> float:
        return each.moved / each.efficiency / each.protocol.payload

    def estimate(each: _Candidate) -> float:
        return each.latency + max(volume(each) / each.links / rate, polling(each))

    candidates = list(_candidates(collective, spread, topology))
    asked_for = [each for each in candidates if each.name == library.algorithm]
    best = min(asked_for or [each for each in candidates if each.automatic], key=estimate)
    sms = library.send_sms if collective.kind in ("send_recv", "shift") else library.sms
    sms = min(sms, math.ceil(collective.bytes / spread.ranks / _BYTES_PER_CHANNEL))
    passes = {"on_host": 0, "to_host": 1, "from_host": 1, "send_recv": 1}.get(collective.kind, _MEMORY_PASSES)
    return Algorithm(
        best.name if best.name in ("copy", "in_switch") else f"{best.name} {best.protocol.name}",
        best.pattern if collective.bytes > NEGLIGIBLE_BYTES else None,
        best.moved,
        volume(best),
        library.latency + best.latency,
        0 if collective.kind in HOST_KINDS else sms if collective.sms is None else collective.sms,
        passes * best.moved / topology.device.achieved_bandwidth,
        max(polling(best), _copying_seconds(collective, spread, topology)),
    )


_DISPATCH_RATES = constant(
    "layers",
    (20, 38),
    "each SM of DeepEP moves {} GB/s, and each of HybridEP {}",
    "timings on B200 and GB200, in deepseek-ai/DeepEP",
    lambda w: w.experts.is_flex,
)


def _copying_seconds(collective: Collective, spread: Spread, topology: Topology) -> float:
    """A dispatcher's few SMs write a copy of a token for each rank that wants it."""
    if not ((fanout := collective.fanout) and collective.sms):
        return 0.0
    copies = spread.ranks * (1 - (1 - fanout.width / spread.ranks) ** fanout.choices)
    return copies * collective.bytes / (collective.sms * 1e9 * _DISPATCH_RATES[fanout.bulk_copies])


def _candidates(collective: Collective, spread: Spread, topology: Topology) -> Iterator[_Candidate]:
    kind = collective.kind
    if kind == "to_host" or kind == "from_host" or kind == "on_host":
        yield _Candidate("copy", _SIMPLE, Pattern(kind), collective.bytes, 0.0)
        return
    for protocol in (_LL, _LL128, _SIMPLE):
        if kind not in ("send_recv", "shift", "all_to_all"):
            yield from _ring_and_variants(collective, spread, topology, protocol)
        elif protocol is not _LL128:  # sends and receives do not have it
            yield _direct(collective, spread, topology, protocol)
        if kind == "all_reduce" and spread.nodes > 1:
            yield _tree(collective, spread, topology, protocol)
    if kind == "all_reduce" and spread.nodes == 1 and (share := topology.collectives.in_switch_efficiency):
        # Each GPU sends its whole buffer to be summed, and then its own slice of the sum to be copied to all.
        sent, latency = collective.bytes * (1 + 1 / spread.ranks), _IN_SWITCH_TRIPS * spread.near_latency
        efficiency = share / topology.node.scale_up.efficiency
        yield _Candidate("in_switch", _SIMPLE, _RING, sent, latency, efficiency)


def _ring_and_variants(
    collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol
) -> Iterator[_Candidate]:
    """Each member sends all but its own slice, once to gather or scatter and twice to all-reduce."""
    ranks, nodes = spread.ranks, spread.nodes
    laps = 2 if collective.kind == "all_reduce" else 1
    whole = laps * collective.bytes
    moved = whole if collective.kind == "broadcast" else whole * (ranks - 1) / ranks
    near, far = protocol.ring_near * spread.near_latency, protocol.ring_far * spread.far_latency
    staging = _staging(collective.bytes / ranks, spread, topology, protocol)

    def latency(near_hops: float, far_hops: float) -> float:
        return laps * (near_hops * near + far_hops * far) + staging

    yield _Candidate("ring", protocol, _RING, moved, latency(ranks - nodes, nodes - 1))
    if spread.grid:
        hops, pattern = sum(side - 1 for side in spread.grid), Pattern("grid", sides=spread.grid)
        yield _Candidate(
            "by_dimension", protocol, pattern, moved, latency(hops, 0), links=2 * len(spread.grid)
        )
    if collective.kind == "broadcast":
        return
    if ranks <= _MOST_SENT_TO_DIRECTLY:
        on_mesh, one_hop = spread.structure == "mesh" and nodes == 1, latency(nodes == 1, nodes > 1)
        yield _Candidate("direct", protocol, Pattern("all_to_all"), whole, one_hop, automatic=on_mesh)
    if spread.even and 1 < nodes < ranks:
        both_rings = latency(ranks / nodes - 1, nodes - 1)
        yield _Candidate("hierarchical", protocol, Pattern("hierarchy"), whole, both_rings, automatic=False)


def _tree(collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    """Up and down a chain within each node and a binary tree between nodes. It loads links as a ring does."""
    chain = (spread.ranks / spread.nodes - 1) * protocol.tree_near * spread.near_latency
    climb = math.log2(spread.nodes) * protocol.tree_far * spread.far_latency
    efficiency = topology.collectives.tree_efficiency
    return _Candidate("tree", protocol, _RING, 2 * collective.bytes, 2 * (chain + climb), efficiency)


def _direct(collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    latency, efficiency = protocol.ring_far * spread.far_latency, 1.0
    if spread.nodes == 1:
        latency = protocol.ring_near * spread.near_latency
        if not collective.fanout:  # DeepEP has kernels of its own
            efficiency = topology.collectives.send_efficiency
    pattern = Pattern("pair" if collective.kind == "send_recv" else "shift")
    if collective.kind == "all_to_all":
        pattern = Pattern("all_to_all", collective.shares, collective.fanout, collective.combine)
        latency += _staging(collective.bytes / spread.ranks, spread, topology, protocol)
    return _Candidate("direct", protocol, pattern, collective.bytes, latency, efficiency)


def _staging(own_slice: float, spread: Spread, topology: Topology, protocol: _Protocol) -> float:
    """Seconds to copy a rank's own slice and to fill the pipeline's buffers, which are tiny with LL."""
    library = topology.collectives
    fill = min(own_slice, library.pipeline_fill) if protocol is not _LL else 0.0
    return (library.local_step * own_slice + fill) / spread.near_rate
