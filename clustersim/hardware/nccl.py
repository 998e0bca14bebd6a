"""NCCL's choice of algorithm and protocol for a collective, and its latency.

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


class Protocol(NamedTuple):
    name: str
    payload: float  # share of the wire's bytes that are data rather than flags
    scale_up_trips: float  # a hop's cost, in one-way latencies
    fabric_trips: float


_PROTOCOLS = (
    Protocol("LL", 0.35, 1.0, 1.0),
    Protocol("LL128", 0.92, 3.2, 1.5),
    Protocol("Simple", 1.0, 5.7, 5.2),
)
_TREE_EFFICIENCY = 0.8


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
    latency: float
    sms: int
    memory_bytes: float  # read and written on each member


def choose_algorithm(collective: Collective, spread: Spread, topology: Topology) -> Algorithm:
    library, node = topology.collectives, topology.node
    rate = node.scale_up.bandwidth * node.scale_up.efficiency
    if spread.nodes > 1:
        rate = min(rate, node.nic.bandwidth * node.nic.efficiency * min(spread.fewest_per_node, node.nics))
    name, pattern, volume, latency = min(
        _candidates(collective, spread, topology), key=lambda each: each[3] + each[2] / rate
    )
    sms = library.send_sms if collective.kind in ("send_recv", "shift") else library.sms
    sms = min(sms, math.ceil(collective.bytes / spread.ranks / _BYTES_PER_CHANNEL))
    on_gpu = {"on_host": 0, "to_host": 1, "from_host": 1, "send_recv": 1}.get(collective.kind, 2)
    return Algorithm(
        name,
        pattern if collective.bytes > NEGLIGIBLE_BYTES else None,
        volume,
        library.latency + latency,
        0 if collective.group == "self" else sms if collective.sms is None else collective.sms,
        on_gpu * volume,
    )


def _candidates(
    collective: Collective, spread: Spread, topology: Topology
) -> Iterator[tuple[str, Pattern, float, float]]:
    kind, size, ranks, nodes = collective.kind, collective.bytes, spread.ranks, spread.nodes
    near = 2 * topology.node.scale_up.latency
    far = spread.fabric_latency
    if kind == "to_host" or kind == "from_host" or kind == "on_host":
        yield "copy", Pattern(kind), size, 0.0
        return
    if kind in ("send_recv", "shift", "all_to_all"):
        simple = _PROTOCOLS[-1]
        pattern = Pattern("pair" if kind == "send_recv" else "shift")
        if kind == "all_to_all":
            pattern = Pattern("all_to_all", collective.shares, collective.fanout, collective.homeward)
        yield (
            "direct",
            pattern,
            size,
            far * simple.fabric_trips if nodes > 1 else near * simple.scale_up_trips,
        )
        return

    ring = Pattern("ring")
    laps = 2 if kind == "all_reduce" else 1
    moved = size if kind == "broadcast" else laps * size * (ranks - 1) / ranks
    for protocol in _PROTOCOLS:
        hop, crossing = near * protocol.scale_up_trips, far * protocol.fabric_trips
        latency = laps * ((ranks - nodes) * hop + (nodes - 1) * crossing)
        yield f"ring {protocol.name}", ring, moved / protocol.payload, latency
        if kind == "all_reduce" and nodes > 1:
            latency = 2 * ((ranks / nodes - 1) * hop + math.log2(nodes) * crossing)
            yield f"tree {protocol.name}", ring, 2 * size / protocol.payload / _TREE_EFFICIENCY, latency
    in_switch = topology.collectives.in_switch_efficiency
    if kind == "all_reduce" and nodes == 1 and in_switch:
        yield "in-switch", ring, size * topology.node.scale_up.efficiency / in_switch, 40 * near
