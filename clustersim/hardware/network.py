"""Routes between GPUs, found for many pairs at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.graph import HEIGHT, build_graph
from clustersim.spec.topology import Topology

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]


class Hops(NamedTuple):
    """An entry for each link that each flow crosses."""

    flow: Indices
    link: Indices


class Network:
    """A cluster's links, numbered: edge e of the graph is link 2e going up and 2e + 1 coming down.

    After those come each GPU's two links to and from its host, and each host's memory.
    """

    def __init__(self, topology: Topology, gpus: int) -> None:
        self.topology, self.gpus = topology, gpus
        self.graph = build_graph(topology, gpus)
        self.node_of = np.arange(gpus) // topology.node.gpus

        number = {vertex: index for index, vertex in enumerate(self.graph)}  # GPUs come first
        edges = [
            (number[low], number[high], data["trunk"])
            for low, neighbours in self.graph.adjacency()
            for high, data in neighbours.items()
            if HEIGHT[low[0]] < HEIGHT[high[0]]
        ]
        lower = np.array([edge[0] for edge in edges])
        self._upper = np.array([edge[1] for edge in edges])
        bandwidth = np.array([edge[2].bandwidth for edge in edges])
        self._latency = np.array([edge[2].latency for edge in edges])
        # The scale-up domains and the fabric are each a forest, so a vertex has one edge up in each.
        in_fabric = np.array([edge[2].tier != "scale_up" for edge in edges], dtype=np.int64)
        self._edge_up = np.full((2, len(number)), -1)
        self._edge_up[in_fabric, lower] = np.arange(len(edges))

        host = topology.node.host
        self._host_links = 2 * len(edges)
        self.bandwidth: Floats = np.concatenate(
            [
                bandwidth.repeat(2),
                np.full(2 * gpus, host.bandwidth),
                np.full(self.node_of[-1] + 1, host.memory_bandwidth),
            ]
        )
        # A trunk as wide as all that feeds it can never be the bottleneck, so nothing contends for it.
        fed = np.bincount(self._upper, bandwidth, len(number))[lower]
        self.can_saturate = np.ones(len(self.bandwidth), dtype=bool)
        self.can_saturate[: self._host_links] = ((lower < gpus) | (bandwidth < fed * (1 - 1e-12))).repeat(2)

    def route(self, source: Indices, target: Indices) -> Hops:
        flows = np.arange(len(source))
        relay = np.where(
            self.node_of[source] == self.node_of[target], target, self._on_rail_of(source, target)
        )
        legs = [*self._climb(0, flows, source, relay), *self._climb(1, flows, relay, target)]
        empty = np.zeros(0, np.int64)
        return Hops(*(np.concatenate([empty, *(leg[column] for leg in legs)]) for column in (0, 1)))

    def latency(self, source: Indices, target: Indices) -> float:
        """The longest time that a message takes between any of these pairs."""
        hops = self.route(source, target)
        return float(np.bincount(hops.flow, self._latency[hops.link // 2], minlength=1).max())

    def host_link(self, gpus: Indices, to_host: bool) -> Indices:
        return self._host_links + 2 * gpus + (0 if to_host else 1)

    def host_memory(self, gpus: Indices) -> Indices:
        return self._host_links + 2 * self.gpus + self.node_of[gpus]

    def _on_rail_of(self, source: Indices, target: Indices) -> Indices:
        """The GPU that a flow leaves its node from: NCCL's PXN first moves it to the target's rail."""
        node = self.topology.node
        if self.topology.fabric.wiring != "rail":
            return source
        gpus_per_nic = node.gpus // node.nics
        relay = source - source % node.gpus + target % node.gpus
        return np.where(
            (relay // gpus_per_nic == source // gpus_per_nic) | (relay >= self.gpus), source, relay
        )

    def _climb(self, forest: int, flows: Indices, source: Indices, target: Indices) -> list[Hops]:
        """Both ends of each flow go up a tree, level by level, until they meet."""
        hops = []
        while (apart := source != target).any():
            flows = flows[apart]
            up, down = self._edge_up[forest, source[apart]], self._edge_up[forest, target[apart]]
            hops += [Hops(flows, 2 * up), Hops(flows, 2 * down + 1)]
            source, target = self._upper[up], self._upper[down]
        return hops
