"""The least time that steps can take: on an idle GPU and network, with the host far ahead until it waits."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from clustersim.hardware.communicators import Communicators
from clustersim.hardware.kernels import issue_seconds, kernel_time
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.placement import place
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Allocate, Start, Steps, Sync, Wait, flatten
from clustersim.plan.grid import Grid
from clustersim.simulation.cluster import devices_of
from clustersim.simulation.pricing import as_run
from clustersim.spec.topology import Topology

Price = Callable[[Collective], float]


class Floor(NamedTuple):
    seconds: float
    issuing: float  # the host's own work
    hidden: dict[str, float]  # by group, the seconds of the transfers that were taken to cost nothing


class Floors:
    """Prices on one cluster. Where GPUs or groups differ, each price is that of the best placed."""

    def __init__(self, topology: Topology, gpus: int, seed: int) -> None:
        self.topology, self._seed = topology, seed
        used = place(topology, np.arange(gpus), seed)
        self._network = Network(topology, int(used.max()) + 1, seed)
        devices = devices_of(topology, used)[1]
        self.roomiest = max(devices, key=lambda device: device.memory)
        self._kernel_seconds: Callable[[Kernel], float] = cache(
            lambda kernel: min(kernel_time(device, kernel).seconds for device in devices)
        )
        self._issue = cache(partial(issue_seconds, topology.node.host))
        self._families: dict[tuple[int, bytes], _Family] = {}

    def prices(self, grid: Grid) -> Price:
        """The seconds of each collective, for ranks in this grid."""
        gpu_of_rank = place(self.topology, grid.turns(self.topology.placement.order), self._seed)

        @cache
        def family(name: str, peers: tuple[int, ...]) -> _Family:
            groups = gpu_of_rank[grid.groups(name, peers)]
            if (key := (len(groups), groups.tobytes())) not in self._families:
                self._families[key] = _Family(self._network, groups)
            return self._families[key]

        return cache(
            lambda each: family(each.group, each.peers).seconds(as_run(each, grid[each.communicator]))
        )

    def run(self, steps: Steps, price: Price, is_hidden: Callable[[Collective], bool]) -> Floor:
        """`is_hidden` picks the transfers that work from outside these steps may run beside."""
        now, issuing, issued = 0.0, 0.0, -math.inf
        hidden: dict[str, float] = defaultdict(float)
        free_at: dict[str, float] = {}
        ends: dict[Collective, deque[float]] = defaultdict(deque)
        for step in flatten(steps):
            if isinstance(step, Allocate):
                continue
            if isinstance(step, Sync):
                issued = max(issued, now)
            elif isinstance(step, Start):
                collective = step.collective
                issuing += (launch := sum(self._issue(collective)))
                now = max(now, issued := issued + launch)
                if is_hidden(collective):
                    hidden[collective.group] += price(collective)
                else:
                    end = max(now, free_at.get(collective.stream, 0.0)) + price(collective)
                    free_at[collective.stream] = end
                    ends[collective].append(end)
            elif isinstance(step, Wait):
                now = max([now, *(ends[each].popleft() for each in step.collectives if ends.get(each))])
                if step.collectives[0].exchanges_tokens and is_hidden(step.collectives[0]):
                    # Another pass takes its turn here, and may outlast the host's delay and all in flight.
                    issued, free_at, ends = -math.inf, {}, defaultdict(deque)
            elif not isinstance(step, Opaque):
                before, after = self._issue(step)
                now = max(now, issued + before) + self._kernel_seconds(step)
                issued += before + after
                issuing += before + after
        return Floor(now, issuing, hidden)


class _Family:
    """The groups that run a collective, each priced as if the others were silent."""

    def __init__(self, network: Network, groups: Indices) -> None:
        self._communicators = Communicators(network, groups)
        self._slowest_link = cache(self._find_slowest_link)
        self.seconds: Price = cache(self._find_seconds)

    def _find_seconds(self, collective: Collective) -> float:
        return min(
            algorithm.seconds(self._slowest_link(algorithm.pattern, way) if algorithm.pattern else 0.0)
            for way, algorithm in enumerate(self._communicators.algorithms(collective))
        )

    def _find_slowest_link(self, pattern: Pattern, way: int) -> float:
        communicators, network = self._communicators, self._communicators.network
        chosen = np.flatnonzero(communicators.way_of_group == way)
        group, link, share = communicators.traffic(pattern, chosen)
        slowest = np.zeros(len(communicators.groups))
        np.maximum.at(slowest, group, share / network.bandwidth[link] * network.can_saturate[link])
        return float(slowest[chosen].min())
