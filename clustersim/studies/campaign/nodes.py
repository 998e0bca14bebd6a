"""The job's nodes: the hosts, racks and switches that fail as one, and what is left while some are away.

A node is a scale-up domain. It is one host in most clusters, and 18 in an NVL72.
"""

import math
from collections import Counter
from itertools import count
from statistics import median_low
from typing import NamedTuple

from clustersim.hardware.graph import installed_gpus, leaves_per_row
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.job import Job, fewest_gpus
from clustersim.spec.topology import Topology
from clustersim.studies.campaign.elastic import best_size

_RACK_GPUS = 32  # assumed: four nodes of eight

Node = tuple[int, int]  # its place in the job, and a number that tells it from others that have stood there


class NodePool:
    """The nodes that a job can draw on: its own and the spares."""

    def __init__(self, job: Job, topology: Topology, settings: CampaignSettings) -> None:
        node = topology.node
        self._job, self.recovery, self.gpus = job, settings.recovery, job.gpus
        self.gpus_per_node = min(topology.placement.gpus_per_node or node.gpus, job.gpus)
        self.nodes = math.ceil(job.gpus / self.gpus_per_node)
        self._installed = max(min(node.gpus, installed_gpus(topology, job.gpus)), self.gpus_per_node)
        self.gpus_per_host = min(node.gpus_per_host, self._installed)
        self.hosts_per_node = math.ceil(self._installed / self.gpus_per_host)
        self.idle_hosts_per_node = (self._installed - self.gpus_per_node) // self.gpus_per_host
        self.nodes_in = {
            "rack": settings.failures.racks.nodes or max(_RACK_GPUS // node.gpus, 1),
            "switch": _nodes_per_leaf(topology, self.hosts_per_node),
        }
        self.racks = math.ceil(self.nodes / self.nodes_in["rack"])
        # With rail wiring, several leaves serve the same nodes, which need every one.
        self.switches = math.ceil(self.nodes / self.nodes_in["switch"]) * leaves_per_row(topology)
        stage = fewest_gpus(job.workload) // job.workload.parallel.pipeline
        self._gpus_kept_together = math.gcd(stage, self.gpus_per_node)
        self._sizes: dict[int, int] = {}
        self._legal: dict[int, bool] = {}

    def where_is(self, host: int) -> float:
        """A host's place in the job, from 0 to 1. Hosts past the job's last begin again."""
        return (host // self.hosts_per_node % self.nodes + 0.5) / self.nodes

    def places(self, kind: str, where: float) -> range:
        """The nodes that a failure touches."""
        size = self.nodes_in.get(kind, 1)
        first = int(where * self.nodes) // size * size
        return range(first, min(first + size, self.nodes))

    def shortfall(self, hosts_away: int) -> int:
        """The GPUs that a node lacks, once its idle hosts have stepped in. No group is split to fill it."""
        left = max(self._installed - hosts_away * self.gpus_per_host, 0)
        return max(self.gpus_per_node - left // self._gpus_kept_together * self._gpus_kept_together, 0)

    def elastic_size(self, available: int) -> int:
        if available not in self._sizes:
            self._sizes[available] = best_size(self._job, available, self._legal)
        return self._sizes[available]

    def holds_every_shard(self, lost: set[int], peer_copy: bool) -> bool:
        """Whether a checkpoint in host memory survives the loss of these nodes."""
        return not any(not peer_copy or (node + 1) % self.nodes in lost for node in lost)


class Loss(NamedTuple):
    nodes: list[Node]
    hosts_each: int


class Repairs:
    """The hosts that are away in one run. A spare takes the place of a node that has too few left."""

    def __init__(self, pool: NodePool, spares: float) -> None:
        self._pool, self._spares = pool, spares
        self._hosts_away: Counter[Node] = Counter()
        self._shortfalls: dict[Node, int] = {}
        self._serials = count()

    @property
    def nodes_short(self) -> int:
        return len(self._shortfalls)

    def begin(self, kind: str, where: float) -> Loss:
        nodes = [self._node_at(place) for place in self._pool.places(kind, where)]
        loss = Loss(nodes, self._pool.hosts_per_node if kind in self._pool.nodes_in else 1)
        self._change(loss.nodes, loss.hosts_each)
        return loss

    def finish(self, loss: Loss) -> None:
        self._change(loss.nodes, -loss.hosts_each)

    def available(self) -> int:
        """Healthy GPUs, with the spares in place of the nodes that lack most."""
        unreplaced = int(max(self.nodes_short - self._spares, 0))
        lacking = sum(sorted(self._shortfalls.values())[:unreplaced])
        return min(self._pool.nodes * self._pool.gpus_per_node - lacking, self._pool.gpus)

    def gpus_to_run_on(self) -> int:
        """The GPUs that the job uses now. 0 means that it must wait."""
        policy = self._pool.recovery.policy
        if policy == "wait" and self._hosts_away:
            return 0
        if self.nodes_short <= self._spares:
            return self._pool.gpus
        return self._pool.elastic_size(self.available()) if policy == "elastic" else 0

    def _node_at(self, place: int) -> Node:
        """The first that has not made way for another."""
        if self._pool.hosts_per_node == 1:  # one that is in use has lost nothing
            return place, next(self._serials)
        tolerated = self._pool.gpus_per_node - 1 if self.nodes_short > self._spares else 0
        return next((place, n) for n in count() if self._shortfalls.get((place, n), 0) <= tolerated)

    def _change(self, nodes: list[Node], hosts: int) -> None:
        for node in nodes:
            self._shortfalls.pop(node, None)
            if away := self._hosts_away.pop(node, 0) + hosts:
                self._hosts_away[node] = away
                if shortfall := self._pool.shortfall(away):
                    self._shortfalls[node] = shortfall


def _nodes_per_leaf(topology: Topology, hosts_per_node: int) -> int:
    """A Slurm tree's leaves may differ, and each counts as their median."""
    hosts = [len(switch.hosts) for switch in topology.fabric.tree or () if switch.hosts]
    return max(median_low(hosts) // hosts_per_node, 1) if hosts else topology.fabric.nodes_per_leaf
