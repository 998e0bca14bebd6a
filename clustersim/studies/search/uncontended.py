"""The least time that steps can take: at the engine's prices, with no link or memory bandwidth shared.

Sharing only ever delays a step, and a delay never makes a later step earlier, so the engine takes no less.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from clustersim.hardware.communicators import Communicators
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.placement import place
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective, CommunicatorName
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Allocate, Block, RankProgram, Start, Step, Steps, Sync, Wait
from clustersim.plan.grid import Grid
from clustersim.plan.packing import Packing
from clustersim.simulation.cluster import devices_of
from clustersim.simulation.pricing import as_run, processor
from clustersim.spec.topology import Topology
from clustersim.spec.units import GIB

_LONG_AGO = -math.inf


class Prices:
    """Seconds on one cluster. Where GPUs or groups differ, each price is that of the quickest."""

    def __init__(self, topology: Topology, gpus: int, seed: int) -> None:
        self.topology, self.seed = topology, seed
        used = place(topology, np.arange(gpus), seed)
        self.devices = devices_of(topology, used)[1]
        self.capacity_gib = max(device.memory for device in self.devices) / GIB
        self._network = Network(topology, int(used.max()) + 1, seed)
        self._processors = [processor(topology, device) for device in self.devices]
        self.issue = self._processors[0].issue
        self.kernel = cache(self._kernel)
        self._on_groups: dict[tuple[int, bytes], Callable[[Collective], float]] = {}

    def _kernel(self, kernel: Kernel | Opaque) -> tuple[float, float, float]:
        """Its own seconds, and its host's before and after it can start."""
        return min(each.cost(kernel).seconds for each in self._processors), *self.issue(kernel)

    def on(self, groups: Indices) -> Callable[[Collective], float]:
        """For these rows of GPUs. Routing is slow, and most layouts have groups that others have too."""
        if (key := (len(groups), groups.tobytes())) not in self._on_groups:
            self._on_groups[key] = _pricer(Communicators(self._network, groups))
        return self._on_groups[key]


def _pricer(placed: Communicators) -> Callable[[Collective], float]:
    @cache
    def slowest_link(pattern: Pattern, way: int) -> float:
        chosen, network = np.flatnonzero(placed.way_of_group == way), placed.network
        group, link, share = placed.traffic(pattern, chosen)
        slowest = np.zeros(len(placed.groups))
        np.maximum.at(slowest, group, share / network.bandwidth[link] * network.can_saturate[link])
        return float(slowest[chosen].min())

    return cache(
        lambda collective: min(
            algorithm.seconds(slowest_link(algorithm.pattern, way) if algorithm.pattern else 0.0)
            for way, algorithm in enumerate(placed.algorithms(collective))
        )
    )


@dataclass(slots=True)
class _Clocks:
    gpu: float
    host: float


class Timer:
    """Times steps on whichever of some grids of ranks runs each transfer the quickest."""

    def __init__(self, prices: Prices, *grids: Grid, packing: Packing | None = None) -> None:
        """With `packing`, unpacked attention takes the time of the quickest microbatch's."""
        topology = prices.topology
        placed = [
            (grid, place(topology, grid.turns(topology.placement.order), prices.seed)) for grid in grids
        ]

        @cache
        def pricers(name: CommunicatorName) -> set[Callable[[Collective], float]]:
            return {prices.on(gpu_of_rank[grid[name].groups]) for grid, gpu_of_rank in placed}

        @cache
        def transfer(collective: Collective) -> tuple[float, float]:
            """Its own seconds, and its host's."""
            name = collective.communicator
            seconds = min(price(as_run(collective, grids[0][name])) for price in pricers(name))
            return seconds, sum(prices.issue(collective))

        @cache
        def kernel(step: Kernel | Opaque) -> tuple[float, float, float]:
            return min(map(prices.kernel, packing.variants(step) if packing else [step]))

        self._kernel, self._transfer = kernel if packing else prices.kernel, transfer
        self._blocks: dict[Block, tuple[_Clocks, _Clocks]] = {}

    def seconds(self, steps: Steps) -> tuple[float, float]:
        """On the GPU if its host starts far ahead, and on the host if it never waits."""
        by_gpu, by_host = self._delays(steps)
        return by_gpu.gpu, by_host.host

    def pipeline_seconds(self, programs: Sequence[RankProgram]) -> float:
        """For the ranks of one pipeline, which wait for each other in the transfers that join stages."""
        members = Counter(each for program in programs for each in program.collectives if each.joins_stages)
        arrivals: dict[Collective, list[list[float]]] = {each: [] for each in members}
        clocks = [_Clocks(0.0, 0.0) for _ in programs]
        ranks = [
            self._run(chain.from_iterable(task.steps for task in program.tasks), own, members, arrivals)
            for program, own in zip(programs, clocks, strict=True)
        ]
        before, places = None, list[int | None]()
        while places != before:  # until all have finished, or are deadlocked
            before, places = places, [next(rank, None) for rank in ranks]
        return max(own.gpu for own in clocks)

    def _delays(self, steps: Steps) -> tuple[_Clocks, _Clocks]:
        """How long after the GPU's start each clock ends, and how long after the host's. The later counts."""
        both = _Clocks(0.0, _LONG_AGO), _Clocks(_LONG_AGO, 0.0)
        for clocks in both:
            next(self._run(steps, clocks, {}, {}), None)
        return both

    def _run(
        self,
        steps: Iterable[Step | Block],
        clocks: _Clocks,
        members: dict[Collective, int],
        arrivals: dict[Collective, list[list[float]]],
    ) -> Iterator[int]:
        """Moves the clocks on. It yields its place for as long as it waits for other `members` to arrive."""
        gpu, host = clocks.gpu, clocks.host
        free_at: dict[str, float] = {}
        started: dict[Collective, int] = defaultdict(int)
        unawaited: dict[Collective, deque[list[float]]] = defaultdict(deque)
        for number, step in enumerate(steps):
            if type(step) is Allocate:
                continue
            if type(step) is Block:
                if (both := self._blocks.get(step)) is None:
                    both = self._blocks[step] = self._delays(step.steps)
                by_gpu, by_host = both
                gpu, host = (
                    max(gpu + by_gpu.gpu, host + by_host.gpu),
                    max(gpu + by_gpu.host, host + by_host.host),
                )
            elif type(step) is Start:
                collective = step.collective
                seconds, launch = self._transfer(collective)
                gpu = max(gpu, host := host + launch)
                end = free_at[collective.stream] = max(gpu, free_at.get(collective.stream, gpu)) + seconds
                ends: list[float] = []  # when it would end for each member, if the others were there
                if (instances := arrivals.get(collective)) is not None:
                    if len(instances) == (instance := started[collective]):
                        instances.append(ends)
                    ends, started[collective] = instances[instance], instance + 1
                ends.append(end)
                unawaited[collective].append(ends)
            elif type(step) is Wait:
                for collective in step.collectives:
                    if queue := unawaited[collective]:
                        ends = queue.popleft()
                        while len(ends) < members.get(collective, 1):
                            yield number
                        gpu = max(gpu, *ends)
            elif type(step) is Sync:
                host = max(host, gpu)
            else:
                seconds, before, after = self._kernel(step)
                gpu = max(gpu, host + before) + seconds
                host += before + after
        clocks.gpu, clocks.host = gpu, host
