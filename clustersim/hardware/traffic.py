"""Who sends how much to whom in each pattern of traffic, and the load that this puts on links."""

import math
from typing import Literal, NamedTuple

import numpy as np

from clustersim.hardware.network import Floats, Indices, Network
from clustersim.ops.collectives import Fanout


class Pattern(NamedTuple):
    """Traffic within a group, per byte that an algorithm moves."""

    name: Literal["ring", "shift", "pair", "all_to_all", "to_host", "from_host", "on_host"]
    shares: tuple[float, ...] | None = None
    fanout: Fanout | None = None
    homeward: bool = False


class Flows(NamedTuple):
    """Between members of a group, by their positions in it."""

    source: Indices
    target: Indices
    share: Floats


def placements(network: Network, groups: Indices) -> tuple[Indices, Indices]:
    """The distinct ways in which groups lie on nodes, as each member's node from 0, and each group's way."""
    nodes = network.node_of[groups]
    relative = np.cumsum(np.diff(nodes, axis=1, prepend=nodes[:, :1]) != 0, axis=1)
    if (relative == relative[0]).all():
        return relative[:1], np.zeros(len(groups), np.int64)
    ways, way_of_group = np.unique(relative, axis=0, return_inverse=True)
    return ways, way_of_group.ravel()


def link_loads(network: Network, groups: Indices, pattern: Pattern) -> tuple[Indices, Indices, Floats]:
    """Each group's seconds per byte on each link that could hold it back: group, link and load."""
    if pattern.name in ("to_host", "from_host", "on_host"):
        gpus = groups[:, 0]
        used = [network.host_memory(gpus)]
        if pattern.name != "on_host":
            used.append(network.host_link(gpus, to_host=pattern.name == "to_host"))
        link = np.concatenate(used)
        return np.tile(np.arange(len(groups)), len(used)), link, 1 / network.bandwidth[link]

    ways, way_of_group = placements(network, groups)
    links = len(network.bandwidth)
    keys, shares = [], []
    for way, nodes in enumerate(ways):
        chosen, flows = np.flatnonzero(way_of_group == way), _flows(pattern, nodes)
        source, target = groups[chosen][:, flows.source].ravel(), groups[chosen][:, flows.target].ravel()
        hops = network.route(source, target)
        kept = network.can_saturate[hops.link]
        group, flow = np.divmod(hops.flow[kept], max(len(flows.share), 1))
        # The way back retraces the way out, relays included.
        keys.append(chosen[group] * links + (hops.link[kept] ^ pattern.homeward))
        shares.append(flows.share[flow])
    pairs, entry = np.unique(np.concatenate(keys), return_inverse=True)
    group, link = np.divmod(pairs, links)
    return group, link, np.bincount(entry, np.concatenate(shares), len(pairs)) / network.bandwidth[link]


def _flows(pattern: Pattern, nodes: Indices) -> Flows:
    members = np.arange(len(nodes))
    if pattern.name == "pair":
        return Flows(members[:1], members[1:], np.ones(1))
    if pattern.name == "shift" or (pattern.name == "ring" and nodes[-1] in (0, len(nodes) - 1)):
        return Flows(members, np.roll(members, -1), np.ones(len(nodes)))
    if pattern.name == "ring":
        return _rings(np.split(members, np.flatnonzero(np.diff(nodes)) + 1))
    shares = np.array(pattern.shares) if pattern.shares else np.full(len(nodes), 1 / len(nodes))
    matrix = (
        _deduplicated(shares, nodes, pattern.fanout) if pattern.fanout else np.tile(shares, (len(nodes), 1))
    )
    np.fill_diagonal(matrix, 0)
    source, target = np.nonzero(matrix)
    return Flows(source, target, matrix[source, target])


def _rings(on_node: list[Indices]) -> Flows:
    """NCCL's rings: with k members on a node there are k of them, and each leaves through another member."""
    parts = []
    for here, following in zip(on_node, on_node[1:] + on_node[:1], strict=True):
        count = len(here)
        if count > 1:
            parts.append(Flows(here, np.roll(here, -1), np.full(count, 1 - 1 / count)))
        lanes = np.arange(math.lcm(count, len(following)))
        parts.append(
            Flows(here[lanes % count], following[lanes % len(following)], np.full(len(lanes), 1 / len(lanes)))
        )
    return Flows(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _deduplicated(shares: Floats, nodes: Indices, fanout: Fanout) -> Floats:
    """DeepEP's two hops: once to the sender's counterpart on each node that wants an item, then within it."""
    size = len(nodes)
    matrix = np.zeros((size, size))
    on_node = np.split(np.arange(size), np.flatnonzero(np.diff(nodes)) + 1)
    slot = np.concatenate([np.arange(len(members)) for members in on_node])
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
