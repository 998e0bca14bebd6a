"""Who sends how much to whom within a group, in each pattern of traffic."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from clustersim.hardware.network import Floats, Indices
from clustersim.ops.collectives import Fanout
from clustersim.spec.constants import constant
from clustersim.spec.limits import require_memory

MOST_HEADS = constant(
    "collectives", 32, "at most {} GPUs of a switched node reduce, or use their NICs", "NCCL 2.30, src/graph"
)


class Pattern(NamedTuple):
    """Traffic within a group, per byte that an algorithm moves."""

    name: Literal[
        "ring",
        "hierarchy",
        "tree",
        "collnet",
        "pat",
        "grid",
        "shift",
        "pair",
        "all_to_all",
        "to_host",
        "from_host",
        "on_host",
    ]
    shares: tuple[float, ...] | None = None
    fanout: Fanout | None = None
    combine: bool = False
    sides: tuple[int, ...] = ()  # of a grid
    heads: int = 0  # members of each node that reduce in its switch. With none, a tree has chains in nodes


class Flows(NamedTuple):
    """Between members of a group, by their positions in it."""

    source: Indices
    target: Indices
    share: Floats


def flows_within(pattern: Pattern, nodes: Indices, structure: str) -> Flows:
    """`nodes` is each member's node, numbered in order of appearance. `structure` is as in a `Spread`.

    Of CollNet, these are only the flows within nodes; `flows_to_root` has the rest.
    """
    size, members = len(nodes), np.arange(len(nodes))
    if pattern.name == "pair":
        return _evenly(members[:1], members[1:], 1)
    if pattern.name == "shift" or (pattern.name == "ring" and nodes.max() == size - 1):
        return _evenly(members, np.roll(members, -1), 1)
    if pattern.name == "grid":
        return _grid(pattern.sides)
    if pattern.name == "pat":
        return _together([_evenly(members, np.roll(members, -far), share) for far, share in pat_steps(size)])
    if pattern.name in ("ring", "hierarchy", "tree", "collnet"):
        return _through_nodes(pattern, nodes, structure)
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


def tree_parents(nodes: int) -> Indices:
    """A row for each of NCCL's two trees (src/graph/trees.cc): each node's parent, or itself at the root."""
    node = np.arange(nodes)
    bit = node & -node
    above = node ^ bit | 2 * bit
    first = np.where(above < nodes, above, node ^ bit)
    second = (np.roll(first, 1) + 1) % nodes if nodes % 2 else nodes - 1 - first[::-1]
    return np.stack([first, second])


def pat_steps(ranks: int) -> list[tuple[int, float]]:
    """How many ranks away each step sends, farthest first, and its share of the slices that a rank sends."""
    distances = [2**step for step in reversed(range((ranks - 1).bit_length()))]
    return [(far, len(range(far, ranks, 2 * far)) / (ranks - 1)) for far in distances]


class _Nodes:
    """A group's members by node."""

    def __init__(self, nodes: Indices, most_heads: int) -> None:
        self.members, self.sizes = np.argsort(nodes, kind="stable"), np.bincount(nodes)
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.heads = np.minimum(self.sizes, most_heads)  # how many use their NICs

    def alike(self) -> Iterator[Indices]:
        """For each size of node, a row of members for each node of that size."""
        for size in np.unique(self.sizes):
            yield self.members[self.firsts[self.sizes == size, np.newaxis] + np.arange(size)]

    def head(self, node: Indices, number: Indices) -> Indices:
        """Heads are evenly spaced, as neighbours may share a NIC."""
        place: Indices = self.firsts[node] + number * self.sizes[node] // self.heads[node]
        return self.members[place]

    def between(self, senders: Indices, receivers: Indices, share: float) -> Flows:
        """From node to node. Heads have equal slices of the data, and where two overlap there is a flow."""
        parts, kinds = [], self.heads[senders] * (self.heads.max() + 1) + self.heads[receivers]
        for kind in np.unique(kinds):
            here, there = senders[kinds == kind, np.newaxis], receivers[kinds == kind, np.newaxis]
            sending, receiving = divmod(int(kind), int(self.heads.max()) + 1)
            whole = sending * receiving
            starts = np.union1d(np.arange(0, whole, receiving), np.arange(0, whole, sending))
            source, target = self.head(here, starts // receiving), self.head(there, starts // sending)
            shares = share * np.diff(starts, append=whole) / whole
            parts.append(Flows(source.ravel(), target.ravel(), np.tile(shares, len(here))))
        return _together(parts)


def _nodes_of(pattern: Pattern, nodes: Indices, structure: str) -> _Nodes:
    is_limited = structure == "switch" and pattern.name != "hierarchy"
    return _Nodes(nodes, pattern.heads or (MOST_HEADS if is_limited else len(nodes)))


def _through_nodes(pattern: Pattern, nodes: Indices, structure: str) -> Flows:
    """NCCL has a ring or a tree for each head of a node, and each leaves through that head's NIC."""
    layout, count = _nodes_of(pattern, nodes, structure), int(nodes.max()) + 1
    parts = [flows for rows in layout.alike() for flows in _in_nodes(pattern, rows, structure, count == 1)]
    node = np.arange(count)
    if pattern.name == "tree":  # each tree takes half of the data up every edge, and down again
        for parent in tree_parents(count):
            child = node[parent != node]
            parts += [
                layout.between(child, parent[child], 1 / 2),
                layout.between(parent[child], child, 1 / 2),
            ]
    elif pattern.name != "collnet" and count > 1:
        share = 1 if pattern.name == "ring" else (count - 1) / count
        parts.append(layout.between(node, np.roll(node, -1), share))
    return _together([_evenly(node[:0], node[:0], 0), *parts])


def _in_nodes(pattern: Pattern, rows: Indices, structure: str, is_alone: bool) -> Iterator[Flows]:
    """`rows` has the members of nodes of one size."""
    size = rows.shape[1]

    def onward(members: Indices, turn: int, share: float) -> Flows:
        return _evenly(members.ravel(), np.roll(members, -turn, axis=1).ravel(), share)

    if pattern.heads:  # all send their buffers to the switch and get the sum back; a head, its slice too
        yield onward(rows, 1, 1)
        yield onward(rows[:, np.arange(pattern.heads) * size // pattern.heads], 1, 1 / pattern.heads)
        return
    # Each ring or chain starts at another member, and so skips another link. On a switch, a ring's last
    # member sends to the first all the same, whose NIC it leaves by (PXN).
    is_closed = is_alone or (pattern.name == "ring" and structure == "switch")
    share = 1 if is_closed else 1 - 1 / size
    turns = range(1, size if structure == "mesh" else min(size, 2))  # on a mesh, every link is used
    for way in (1, -1) if pattern.name in ("tree", "collnet") else (1,):
        yield from (onward(rows, way * turn, share / len(turns)) for turn in turns)


def flows_to_root(pattern: Pattern, nodes: Indices, structure: str) -> Iterator[Flows]:
    """CollNet: for each slice of the data, from its head in every other node to that in the first."""
    layout = _nodes_of(pattern, nodes, structure)
    node, slices = np.arange(len(layout.sizes)), int(layout.heads.min())
    for number in range(slices):
        heads = layout.head(node, number * layout.heads // slices)
        yield _evenly(heads[1:], heads[:1].repeat(len(node) - 1), 1 / slices)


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
