"""A communicator's groups on a network: how each collective runs, and what that puts on each link."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clustersim.hardware.long_links import Delays, delays_of
from clustersim.hardware.nccl import Algorithm, Spread, choose_algorithm
from clustersim.hardware.network import Floats, Indices, Network
from clustersim.hardware.traffic import MOST_HEADS, Pattern, flows_to_root, flows_within
from clustersim.ops.collectives import Collective
from clustersim.spec.fabric import SCALE_UP

_FLOWS_AT_ONCE = 2**15  # moves no result; an all-to-all may have millions of flows, on hundreds of links


class Traffic(NamedTuple):
    """An entry for each group and each link that it uses."""

    group: Indices
    link: Indices
    share: Floats  # bytes on the link, per byte that the algorithm moves


class Communicators:
    def __init__(self, network: Network, groups: Indices) -> None:
        """`groups` has a row of GPUs for each group."""
        self.network, self.groups = network, groups
        self._ways, self.way_of_group = _ways_on_nodes(network.node_of[groups])
        topology = network.topology
        self._structure = "graph" if topology.graph else topology.node.scale_up.kind
        delays = self._split_by_delays() if network.has_long_links else [Delays()] * len(self._ways)
        self._spreads = [self._spread(way, own) for way, own in enumerate(delays)]

    def algorithms(self, collective: Collective) -> list[Algorithm]:
        """One for each way in which groups lie on nodes and across long links."""
        return [choose_algorithm(collective, spread, self.network.topology) for spread in self._spreads]

    def traffic(self, pattern: Pattern, chosen: Indices) -> Traffic:
        network = self.network
        if pattern.name in ("to_host", "from_host", "on_host"):
            gpus = self.groups[chosen, 0]
            used = [network.host_memory(gpus)]
            if pattern.name != "on_host":
                used.append(network.host_link(gpus, to_host=pattern.name == "to_host"))
            return Traffic(np.tile(chosen, len(used)), np.concatenate(used), np.ones(len(used) * len(gpus)))

        parts = [_summed(*part) for part in self._loads(pattern, chosen)]
        keys, shares = (
            parts[0] if len(parts) == 1 else _summed(*map(np.concatenate, zip(*parts, strict=True)))
        )
        group, link = np.divmod(keys, len(network.bandwidth))
        return Traffic(group, link, shares)

    def _loads(self, pattern: Pattern, chosen: Indices) -> Iterator[tuple[Indices, Floats]]:
        """Batches of hops, each hop as a key for its group and link, and its share."""
        network = self.network
        links = len(network.bandwidth)
        for way in np.unique(self.way_of_group[chosen]).tolist():
            alike = chosen[self.way_of_group[chosen] == way]
            flows = flows_within(pattern, self._ways[way], self._structure)
            if pattern.name == "collnet":
                yield from self._reduced_in_fabric(pattern, way, alike)
            total = len(alike) * len(flows.share)
            for first in range(0, max(total, 1), _FLOWS_AT_ONCE):
                row, flow = np.divmod(np.arange(first, min(first + _FLOWS_AT_ONCE, total)), len(flows.share))
                group = alike[row]
                hops = network.route(
                    self.groups[group, flows.source[flow]], self.groups[group, flows.target[flow]]
                )
                # The way back retraces the way out, relays included.
                keys = group[hops.flow] * links + (hops.link ^ pattern.combine)
                yield keys, flows.share[flow[hops.flow]] * hops.share

    def _reduced_in_fabric(
        self, pattern: Pattern, way: int, alike: Indices
    ) -> Iterator[tuple[Indices, Floats]]:
        """Switches sum what meets in them, so each link towards a root carries a slice once each way."""
        network = self.network
        for source, target, share in flows_to_root(pattern, self._ways[way], self._structure):
            groups = self.groups[alike]
            hops = network.route(groups[:, source].ravel(), groups[:, target].ravel())
            lanes = np.unique(alike[hops.flow // len(source)] * len(network.bandwidth) + (hops.link & ~1))
            yield np.concatenate([lanes, lanes + 1]), np.full(2 * len(lanes), share[0])

    def _split_by_delays(self) -> list[Delays]:
        """Parts the groups of each way by what long links cost them. Returns that for each new way."""
        ways, delays, before = [], list[Delays](), self.way_of_group.copy()
        for way, nodes in enumerate(self._ways):
            chosen = before == way
            distinct, kind = delays_of(self.network, self.groups[chosen], nodes)
            self.way_of_group[chosen] = len(delays) + kind
            ways += [nodes] * len(distinct)
            delays += distinct
        self._ways = np.array(ways)
        return delays

    def _spread(self, way: int, delays: Delays) -> Spread:
        network, nodes = self.network, self._ways[way]
        groups, per_node = self.groups[self.way_of_group == way], np.bincount(nodes)
        crowded = np.flatnonzero(nodes == per_node.argmax())
        near = float(
            network.latencies(groups[:1, crowded[0]], groups[:1, crowded[min(1, len(crowded) - 1)]]).max()
        )
        far = float(network.latencies(groups[:, 0], groups[:, nodes.argmax()]).max())
        fewest, most = int(per_node.min()), int(per_node.max())
        grid = network.torus.grid_of(groups) if network.torus and len(per_node) == 1 else ()
        rates = self._rates(fewest, most)
        return Spread(
            len(nodes), len(per_node), fewest, most, near, far, *rates, self._structure, grid, delays
        )

    def _rates(self, fewest: int, most: int) -> tuple[float, float, float]:
        """A `Spread`'s near, far and line rates."""
        network, node = self.network, self.network.topology.node
        if not network.topology.graph:
            peers = max(most - 1, 1) if node.scale_up.kind == "mesh" else 1
            nics = min(fewest, node.nics, MOST_HEADS if node.scale_up.kind == "switch" else fewest)
            return node.scale_up.payload * peers, node.nic.payload * nics, node.nic.bandwidth * nics
        near, far = self._narrowest_at_gpus
        return near, far * fewest, far * fewest

    @cached_property
    def _narrowest_at_gpus(self) -> tuple[float, float]:
        """In a user's graph, the slowest link of any GPU within its node, and the slowest out of it."""
        network = self.network
        at_gpus = [network.trunks[edge] for edge in np.flatnonzero(network.ends[:, 0] < network.gpus)]
        near = [trunk.bandwidth for trunk in at_gpus if trunk.tier == SCALE_UP]
        far = [trunk.bandwidth for trunk in at_gpus if trunk.tier != SCALE_UP]
        return min(near or far or [1.0]), min(far or near or [1.0])


def _summed(keys: Indices, shares: Floats) -> tuple[Indices, Floats]:
    """The distinct keys in order, and the total of each."""
    if keys.max(initial=0) < len(keys):  # counting is then quicker than sorting
        totals = np.bincount(keys, shares).astype(float)
        return np.flatnonzero(totals), totals[totals > 0]
    distinct, entry = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(entry, shares, len(distinct)).astype(float)


def _ways_on_nodes(nodes: Indices) -> tuple[Indices, Indices]:
    """The distinct rows, with nodes renumbered in order of appearance, and which of them each group is."""
    steps = np.diff(nodes, axis=1, prepend=nodes[:, :1])
    relative = np.cumsum(steps != 0, axis=1)
    distinct = np.count_nonzero(np.diff(np.sort(nodes, axis=1), axis=1), axis=1)
    for row in np.flatnonzero(relative[:, -1] != distinct):  # it comes back to a node that it had left
        _, first, inverse = np.unique(nodes[row], return_index=True, return_inverse=True)
        relative[row] = np.argsort(np.argsort(first))[inverse]
    if (relative == relative[0]).all():
        return relative[:1], np.zeros(len(nodes), np.int64)
    ways, way_of_group = np.unique(relative, axis=0, return_inverse=True)
    return ways, way_of_group.ravel()
