"""Who sends how much to whom within a group, in each pattern of traffic."""

import math
from typing import Literal, NamedTuple

import numpy as np

from clustersim.hardware.network import Floats, Indices
from clustersim.ops.collectives import Fanout
from clustersim.spec.limits import require_memory


class Pattern(NamedTuple):
    """Traffic within a group, per byte that an algorithm moves."""

    name: Literal[
        "ring", "hierarchy", "grid", "shift", "pair", "all_to_all", "to_host", "from_host", "on_host"
    ]
    shares: tuple[float, ...] | None = None
    fanout: Fanout | None = None
    combine: bool = False
    sides: tuple[int, ...] = ()  # of a grid


class Flows(NamedTuple):
    """Between members of a group, by their positions in it."""

    source: Indices
    target: Indices
    share: Floats


def flows_within(pattern: Pattern, nodes: Indices, mesh: bool) -> Flows:
    """`nodes` is each member's node, numbered in order of appearance."""
    size, members = len(nodes), np.arange(len(nodes))
    if pattern.name == "pair":
        return _evenly(members[:1], members[1:], 1)
    if pattern.name == "shift" or (pattern.name == "ring" and nodes.max() == size - 1):
        return _evenly(members, np.roll(members, -1), 1)
    if pattern.name == "grid":
        return _grid(pattern.sides)
    if pattern.name in ("ring", "hierarchy"):
        count = int(nodes.max()) + 1
        return _rings(_by_node(nodes), 1 if pattern.name == "ring" else (count - 1) / count, mesh)
    require_memory(5 * 8 * size**2, f"an all-to-all among {size:,} GPUs", "use a smaller group")
    shares = np.array(pattern.shares) if pattern.shares else np.full(size, 1 / size)
    matrix = _deduplicated(shares, nodes, pattern.fanout) if pattern.fanout else np.tile(shares, (size, 1))
    np.fill_diagonal(matrix, 0)
    source, target = np.nonzero(matrix)
    return Flows(source, target, matrix[source, target])


def _evenly(source: Indices, target: Indices, share: float) -> Flows:
    return Flows(source, target, np.full(len(source), float(share)))


def _together(parts: list[Flows]) -> Flows:
    return Flows(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _by_node(nodes: Indices) -> list[Indices]:
    return np.split(np.argsort(nodes, kind="stable"), np.cumsum(np.bincount(nodes))[:-1])


def _rings(on_node: list[Indices], crossing: float, mesh: bool) -> Flows:
    """NCCL's rings: with k members on a node there are k of them, and each leaves through another member.

    On a mesh each ring visits the members in another order, so that every link is used.
    """
    parts = []
    for here, following in zip(on_node, on_node[1:] + on_node[:1], strict=True):
        count = len(here)
        inside = 1 if len(on_node) == 1 else 1 - 1 / count
        turns = range(1, count if mesh else min(count, 2))
        parts += [_evenly(here, np.roll(here, -turn), inside / len(turns)) for turn in turns]
        if len(on_node) > 1:
            parts.append(_between_nodes(here, following, crossing))
    return _together(parts)


def _between_nodes(senders: Indices, receivers: Indices, share: float) -> Flows:
    """Senders have equal slices of the data, as do receivers. Where two overlap, there is a flow."""
    if len(senders) == len(receivers):
        return _evenly(senders, receivers, share / len(senders))
    whole = len(senders) * len(receivers)
    starts = np.union1d(np.arange(0, whole, len(receivers)), np.arange(0, whole, len(senders)))
    lengths = np.diff(starts, append=whole)
    return Flows(
        senders[starts // len(receivers)], receivers[starts // len(senders)], share * lengths / whole
    )


def _grid(sides: tuple[int, ...]) -> Flows:
    """Rings both ways along every dimension at once, each with its own part of the data."""
    members = np.arange(math.prod(sides)).reshape(sides[::-1])
    share = 1 / (2 * len(sides))
    turns = [(axis, sign) for axis in range(len(sides)) for sign in (1, -1)]
    return _together(
        [_evenly(members.ravel(), np.roll(members, sign, axis).ravel(), share) for axis, sign in turns]
    )


def _deduplicated(shares: Floats, nodes: Indices, fanout: Fanout) -> Floats:
    """DeepEP's two hops: once to the sender's counterpart on each node that wants an item, then within it."""
    size = len(nodes)
    matrix = np.zeros((size, size))
    on_node, slot = _by_node(nodes), np.zeros(size, np.int64)
    for members in on_node:
        slot[members] = np.arange(len(members))
    wanted = np.array([_reached(share * fanout.width, fanout.width / size, fanout) for share in shares])
    for node, members in enumerate(on_node):
        counterpart = members[slot % len(members)]
        remote = np.flatnonzero(nodes != node)
        crosses = _reached(float(shares[members].sum()), len(members) / size, fanout)
        matrix[remote, counterpart[remote]] = max(crosses, wanted[members].max())
        relayed = np.bincount(counterpart, minlength=size)[members]
        matrix[np.ix_(members, members)] = np.outer(relayed, wanted[members])
    return matrix


def _reached(share: float, extent: float, fanout: Fanout) -> float:
    """The chance that an item goes to any of some consecutive members, which are `extent` of the group and
    get `share` of all choices."""
    zones, open_zones = fanout.zones, fanout.zones_per_item
    spanned = max(1, math.ceil(extent * zones - 1e-9))
    chance = 0.0
    for among in range(1, min(spanned, open_zones) + 1):
        ways = math.comb(spanned, among) * math.comb(zones - spanned, open_zones - among)
        per_choice = min(1.0, share * among / spanned * zones / open_zones)
        chance += ways / math.comb(zones, open_zones) * (1 - (1 - per_choice) ** fanout.choices)
    return chance
