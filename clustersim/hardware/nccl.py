"""NCCL's choice of algorithm and protocol for a collective, and the time that it then takes.

As in NCCL's src/graph/tuning.cc, each candidate gets an estimate and the smallest wins. The estimate takes
NICs at their line rate, and sees neither the fabric beyond them nor long links, so it may choose badly.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from clustersim.hardware.long_links import Delays
from clustersim.hardware.traffic import MOST_HEADS, Pattern
from clustersim.ops.collectives import HOST_KINDS, Collective
from clustersim.spec.constants import constant
from clustersim.spec.topology import Topology

_TUNING = "NCCL 2.30, src/graph/tuning.cc"
NEGLIGIBLE_BYTES = constant("collectives", 1024, "up to {} bytes are all latency, and load no link")
# A tree's roots differ from its other nodes, so even a tiny tree would keep their ranks from folding.
_NEGLIGIBLE_IN_TREE = constant("collectives", 32 * 1024, "a tree of up to {} bytes loads no link")
_BYTES_PER_CHANNEL = constant(
    "collectives", 32 * 1024, "an SM takes {} bytes or more", "NCCL 2.30, src/enqueue.cc"
)
_MOST_SENT_TO_DIRECTLY = constant("collectives", 1024, "the direct algorithm takes at most {} ranks")
_LL_FABRIC_BANDWIDTH = constant("collectives", 20.4e9, "LL moves {:.3g} B/s at most between nodes", _TUNING)
_IN_SWITCH_TRIPS = constant(
    "collectives", 25 / 0.6, "reduction in the switch takes {:.3g} latencies", _TUNING
)
_MEMORY_PASSES = constant("collectives", 2, "a byte moved crosses memory {} times, or once in a send or copy")
_MOST_USEFUL_HEADS = constant(
    "collectives",
    8,
    "reduction in the switch is no faster with over {} GPUs",
    "nccl-tests on 8 to 72 of a rack",
)
_NVLS_TREE_OUTPUT = constant(
    "collectives",
    1.0,
    "a node in an NVLS tree sends at most {:g} x one GPU's rate into its switch",
    "nccl-tests on 4 H200 nodes and 20 racks",
)
# NCCL rates a channel of an NVLS tree at 2 to 4 times a tree's on Blackwell, the only GPU with such nodes.
_LONGEST_CHAIN = constant("collectives", 8, "an NVLS tree displaces a tree with over {} GPUs in a node")
_FEWEST_IN_SWITCH = constant(
    "collectives", 5, "NCCL reduces in a lone node's switch from {} GPUs", "stas00/ml-engineering, on H200"
)
_CHANNELS_TO_FILL = constant(
    "collectives", 8, "a tree has a channel for each NIC, and needs {} to fill a link to a switch", _TUNING
)
_TREE_CHUNKS = constant("collectives", 16, "a tree cuts a message into {} chunks or more")
_PAT_EFFICIENCY, _PAT_STEP = constant(
    "collectives",
    (0.75, 2.8 / 6.6),
    "PAT has {:.0%} of a ring's rate, and {:.2g} library latencies a rank",
    _TUNING,
)
_RING = Pattern("ring")
_ONE_PROTOCOL = ("copy", "in_switch", "nvls_tree", "collnet", "pat")


class _Protocol(NamedTuple):
    """A start or a hop costs a multiple of its latency: tuning.cc's entry, over that for a ring with LL."""

    name: str
    payload: float  # share of the wire's bytes that are data rather than flags
    start: float
    ring_near: float
    ring_far: float
    tree_near: float
    tree_far: float


_HOPS = "{} has {:.0%} payload; starts in {:.3g} latencies; near/far hops {:.3g}/{:.3g}, tree {:.3g}/{:.3g}"
_LL, _LL128, _SIMPLE = (
    constant("collectives", protocol, _HOPS, _TUNING)
    for protocol in (
        _Protocol("LL", 1 / 2, 1.0, 1.0, 1.0, 1.0, 5.0 / 2.7),
        _Protocol("LL128", 120 / 128, 14 / 6.6, 1.9 / 0.6, 4.0 / 2.7, 1.25 / 0.6, 8.5 / 2.7),
        _Protocol("Simple", 1.0, 1.0, 3.4 / 0.6, 14 / 2.7, 4.0 / 0.6, 14 / 2.7),
    )
)


class Spread(NamedTuple):
    """How a group lies on the cluster. Near is within a node, and far is between nodes."""

    ranks: int
    nodes: int
    fewest: int  # members on a node
    most: int
    near_latency: float
    far_latency: float
    near_rate: float  # of one member
    far_rate: float  # of a node's members together
    line_rate: float  # the same, before the NICs' efficiency
    structure: str  # of a node: a kind of scale-up domain, or "graph"
    grid: tuple[int, ...]  # the sides of the part of a torus that the group fills, if it does
    delays: Delays


class Algorithm(NamedTuple):
    name: str
    pattern: Pattern | None
    moved: float  # bytes of data that the pattern moves
    volume: float  # what they cost links, in bytes: flags and inefficiency included
    latency: float  # all the time in which it does not load links
    sms: int
    in_memory: float  # seconds of each member's memory bandwidth
    polling: float  # seconds that its kernels need however fast the links are
    window: float = 0.0  # seconds that it needs because only so much may be in flight on a long link

    def seconds(self, slowest_link: float) -> float:
        """The time when alone, given the pattern's seconds per byte on its most loaded link."""
        return self.latency + max(self.volume * slowest_link, self.in_memory, self.polling, self.window)


class _Candidate(NamedTuple):
    name: str
    protocol: _Protocol
    pattern: Pattern
    moved: float
    latency: float
    efficiency: float = 1.0  # against a ring's rate on the same link
    near: float = 1.0  # for the estimate: what a member sends in its node, for each byte moved
    far: float = 1.0  # and what a node sends out
    least: float = 0.0  # seconds that its kernels need however fast the links are
    delay: float = 0.0  # seconds on long links
    in_flight: float = 0.0  # bytes between two members, times the seconds of long links between them


def choose_algorithm(collective: Collective, spread: Spread, topology: Topology) -> Algorithm:
    if collective.seconds is not None:
        return Algorithm("given", None, 0.0, 0.0, collective.seconds, collective.sms or 0, 0.0, 0.0)
    library = topology.collectives
    line_rate = spread.line_rate if spread.nodes > 1 else math.inf
    ll_limit = min(library.ll_bandwidth, _LL_FABRIC_BANDWIDTH if spread.nodes > 1 else math.inf)

    def polling(each: _Candidate) -> float:
        flagged = each.moved * max(each.near, each.far) / each.efficiency if each.protocol is _LL else 0.0
        return max(each.least, flagged / ll_limit)

    def volume(each: _Candidate) -> float:
        return each.moved / each.efficiency / each.protocol.payload

    def latency(each: _Candidate) -> float:
        return each.protocol.start * library.latency + each.latency

    def estimate(each: _Candidate) -> float:
        on_links = volume(each) * max(each.near / spread.near_rate, each.far / line_rate)
        return latency(each) + max(on_links, polling(each))

    candidates = list(_candidates(collective, spread, topology))
    best = min([each for each in candidates if each.name == library.algorithm] or candidates, key=estimate)
    channels = library.send_sms if collective.kind in ("send_recv", "shift") else library.sms
    sms = min(channels, math.ceil(collective.bytes / spread.ranks / _BYTES_PER_CHANNEL))
    connections = library.send_sms if best.name == "direct" else library.sms
    passes = {"on_host": 0, "to_host": 1, "from_host": 1, "send_recv": 1}.get(collective.kind, _MEMORY_PASSES)
    negligible = _NEGLIGIBLE_IN_TREE if best.pattern.name == "tree" else NEGLIGIBLE_BYTES
    return Algorithm(
        best.name if best.name in _ONE_PROTOCOL else f"{best.name} {best.protocol.name}",
        best.pattern if collective.bytes > negligible else None,
        best.moved,
        volume(best),
        latency(best) + best.delay,
        0 if collective.kind in HOST_KINDS else sms if collective.sms is None else collective.sms,
        passes * best.moved / topology.device.achieved_bandwidth,
        max(polling(best), _copying_seconds(collective, spread, topology)),
        2 * best.in_flight / (connections * library.buffer),  # a buffer is free again after a round trip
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
    """Those that NCCL weighs, and any other that applies and is asked for."""
    kind, size = collective.kind, collective.bytes
    if kind == "to_host" or kind == "from_host" or kind == "on_host":
        yield _Candidate("copy", _SIMPLE, Pattern(kind), size, 0.0)
        return
    if kind in ("send_recv", "shift", "all_to_all"):  # sends and receives do not have LL128
        yield from (_direct(collective, spread, topology, protocol) for protocol in (_LL, _SIMPLE))
        return
    library = topology.collectives
    is_outclassed = spread.fewest > _LONGEST_CHAIN and library.in_switch_efficiency and topology.node.nics > 1
    has_tree = (
        kind == "all_reduce" and spread.nodes > 1 and (not is_outclassed or library.algorithm == "tree")
    )
    for protocol in (_LL, _LL128, _SIMPLE):
        yield from _ring_and_variants(collective, spread, topology, protocol)
        if has_tree:
            yield _tree(size, spread, topology, protocol)
    if kind == "all_reduce":
        yield from _in_switches(size, spread, topology)
    elif kind != "broadcast" and spread.nodes == spread.ranks > 1:
        yield _pat(size, spread, topology)


def _ring_and_variants(
    collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol
) -> Iterator[_Candidate]:
    """Each member sends all but its own slice, once to gather or scatter and twice to all-reduce."""
    ranks, nodes, delays, asked_for = (
        spread.ranks,
        spread.nodes,
        spread.delays,
        topology.collectives.algorithm,
    )
    laps = 2 if collective.kind == "all_reduce" else 1
    whole = laps * collective.bytes
    moved, delay = whole * (ranks - 1) / ranks, delays.ring_twice if laps == 2 else delays.ring_once
    if collective.kind == "broadcast":
        moved, delay = whole, delays.chain
    near, far = protocol.ring_near * spread.near_latency, protocol.ring_far * spread.far_latency
    staging = _staging(collective.bytes / ranks, spread, topology, protocol)

    def latency(near_hops: float, far_hops: float) -> float:
        return laps * (near_hops * near + far_hops * far) + staging

    hops = latency(ranks - nodes, nodes - 1)
    yield _Candidate("ring", protocol, _RING, moved, hops, delay=delay, in_flight=moved * delays.next_node)
    if spread.grid:
        hops, pattern = latency(sum(side - 1 for side in spread.grid), 0), Pattern("grid", sides=spread.grid)
        yield _Candidate("by_dimension", protocol, pattern, moved, hops, near=1 / (2 * len(spread.grid)))
    if collective.kind == "broadcast":
        return
    on_mesh = spread.structure == "mesh" and nodes == 1
    if ranks <= _MOST_SENT_TO_DIRECTLY and (on_mesh or asked_for == "direct"):
        hops, delay = latency(nodes == 1, nodes > 1), laps * delays.farthest
        in_flight = whole / ranks * delays.farthest
        yield _Candidate(
            "direct", protocol, Pattern("all_to_all"), whole, hops, delay=delay, in_flight=in_flight
        )
    if asked_for == "hierarchical" and spread.fewest == spread.most and 1 < nodes < ranks:
        hops, delay = (
            latency(spread.most - 1, nodes - 1),
            delays.nodes_twice if laps == 2 else delays.nodes_once,
        )
        in_flight = whole * (nodes - 1) / nodes / spread.most * delays.next_node
        yield _Candidate(
            "hierarchical", protocol, Pattern("hierarchy"), whole, hops, delay=delay, in_flight=in_flight
        )


def _tree(size: float, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    """Up and down a chain within each node, and a double binary tree between nodes."""
    efficiency, rate = topology.collectives.tree_efficiency, spread.near_rate
    if spread.structure == "switch":
        rate *= min(1, min(spread.fewest, topology.node.nics) / _CHANNELS_TO_FILL)
    in_node, between_nodes = _tree_hops(size, spread, topology, protocol)
    return _Candidate(
        "tree",
        protocol,
        Pattern("tree"),
        size,
        2 * (in_node + math.log2(spread.nodes) * between_nodes),
        efficiency,
        _chain_sends(spread),
        _tree_sends(spread),
        least=_chain_sends(spread) * size / (efficiency * protocol.payload * rate),
        delay=spread.delays.tree,
        in_flight=size * spread.delays.farthest,
    )


def _tree_hops(size: float, spread: Spread, topology: Topology, protocol: _Protocol) -> tuple[float, float]:
    """Seconds for the first chunk to pass along a node's chain, and from one node to another."""
    largest = topology.collectives.pipeline_fill if protocol is not _LL else 0.0
    chunk = _chunk(size / _TREE_CHUNKS, largest)
    near = protocol.tree_near * spread.near_latency + chunk / spread.near_rate
    far = protocol.tree_far * spread.far_latency + chunk / spread.far_rate
    return (spread.ranks / spread.nodes - 1) * near, far


def _chain_sends(spread: Spread) -> float:
    """Buffers that the busiest GPU of a chain sends: one each way, unless it is an end."""
    return min(spread.most - 1, 2)


def _tree_sends(spread: Spread) -> int:
    """Buffers that NCCL expects a node to send in the two trees. Among three, the most is really 1.5."""
    return 1 if spread.nodes == 2 else 2


def _in_switches(size: float, spread: Spread, topology: Topology) -> Iterator[_Candidate]:
    """All-reduce in a node's switch (NVLS), alone or under a tree or CollNet.

    Each GPU sends its whole buffer to be summed, and each head its slice of the sum to be copied to all.
    """
    library, node = topology.collectives, topology.node
    heads = min(spread.fewest, MOST_HEADS, node.nics if spread.nodes > 1 else MOST_HEADS)
    if spread.nodes == 1 and spread.ranks < _FEWEST_IN_SWITCH and library.algorithm != "in_switch":
        return
    if heads == 1 or not library.in_switch_efficiency:
        if _has_collnet(spread, topology):
            chain = 2 * _tree_hops(size, spread, topology, _SIMPLE)[0]
            yield _collnet(size, spread, topology, 0, chain, _chain_sends(spread) / spread.near_rate)
        return
    rate = node.scale_up.bandwidth * library.in_switch_efficiency
    per_byte = (1 + 1 / min(heads, _MOST_USEFUL_HEADS)) / rate
    chunk = _chunk(size, spread.fewest * library.pipeline_fill)
    in_node = _IN_SWITCH_TRIPS * spread.near_latency + chunk * per_byte
    if spread.nodes == 1:
        sent = 1 + 1 / heads
        yield _Candidate(
            "in_switch", _SIMPLE, _RING, sent * size, in_node, sent / per_byte / spread.near_rate
        )
        return
    if _has_collnet(spread, topology):
        yield _collnet(size, spread, topology, heads, in_node, per_byte)
    sends = _tree_sends(spread)
    per_byte = max(per_byte, sends / (_NVLS_TREE_OUTPUT * rate)) / library.tree_efficiency
    level = 2 * _SIMPLE.tree_far * spread.far_latency + chunk * max(per_byte, sends / spread.far_rate)
    yield _Candidate(
        "nvls_tree",
        _SIMPLE,
        Pattern("tree", heads=heads),
        size,
        in_node + math.log2(spread.nodes) * level,
        far=sends,
        least=size * per_byte,
        delay=spread.delays.tree,
        in_flight=size * spread.delays.farthest,
    )


def _has_collnet(spread: Spread, topology: Topology) -> bool:
    return bool(topology.fabric.sharp_efficiency) and spread.nodes > 1 and spread.delays.sites == 1


def _collnet(
    size: float, spread: Spread, topology: Topology, heads: int, in_node: float, per_byte: float
) -> _Candidate:
    """The fabric's switches sum the nodes' buffers (SHARP), in one hop and with one buffer from each node.

    `in_node` is the latency of the part within a node, and `per_byte` its seconds for each byte.
    """
    rate = spread.far_rate * (topology.fabric.sharp_efficiency or 1)
    latency, least = in_node + _SIMPLE.tree_far * spread.far_latency, size * max(per_byte, 1 / rate)
    return _Candidate("collnet", _SIMPLE, Pattern("collnet", heads=heads), size, latency, near=0, least=least)


def _pat(size: float, spread: Spread, topology: Topology) -> _Candidate:
    """Parallel aggregated trees, with one rank on each node: a ring's bytes in log2(ranks) hops."""
    ranks, moved = spread.ranks, size * (spread.ranks - 1) / spread.ranks
    hops = math.ceil(math.log2(ranks)) * _SIMPLE.tree_far * spread.far_latency
    staging = _staging(size / ranks, spread, topology, _SIMPLE)
    latency = hops + ranks * _PAT_STEP * topology.collectives.latency + staging
    in_flight = size * (ranks // 2) / ranks * spread.delays.farthest  # half of the slices go to one peer
    return _Candidate(
        "pat",
        _SIMPLE,
        Pattern("pat"),
        moved,
        latency,
        _PAT_EFFICIENCY,
        delay=spread.delays.pat,
        in_flight=in_flight,
    )


def _direct(collective: Collective, spread: Spread, topology: Topology, protocol: _Protocol) -> _Candidate:
    latency, efficiency = protocol.ring_far * spread.far_latency, 1.0
    if spread.nodes == 1:
        latency = protocol.ring_near * spread.near_latency
        if not collective.fanout:  # DeepEP has kernels of its own
            efficiency = topology.collectives.send_efficiency
    pattern = Pattern("pair" if collective.kind == "send_recv" else "shift")
    to_one, delay = collective.bytes, spread.delays.next_node
    if collective.kind == "all_to_all":
        pattern = Pattern("all_to_all", collective.shares, collective.fanout, collective.combine)
        latency += _staging(collective.bytes / spread.ranks, spread, topology, protocol)
        share = 0.0 if collective.fanout else max(collective.shares or [1 / spread.ranks])
        to_one, delay = share * collective.bytes, spread.delays.farthest
    return _Candidate(
        "direct",
        protocol,
        pattern,
        collective.bytes,
        latency,
        efficiency,
        delay=delay,
        in_flight=to_one * delay,
    )


def _chunk(size: float, largest: float) -> float:
    """Bytes that a stage of a pipeline holds. NCCL halves its chunks for smaller messages; this is smooth."""
    return size * largest / (size + largest) if largest else 0.0


def _staging(own_slice: float, spread: Spread, topology: Topology, protocol: _Protocol) -> float:
    """Seconds to copy a rank's own slice and to fill the pipeline's buffers, which are tiny with LL."""
    library = topology.collectives
    fill = min(own_slice, library.pipeline_fill) if protocol is not _LL else 0.0
    return (library.local_step * own_slice + fill) / spread.near_rate
