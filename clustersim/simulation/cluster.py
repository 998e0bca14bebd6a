"""The cluster that a job meets: each rank's GPU, and its speeds and routes between changes of faults."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from string import digits
from typing import NamedTuple, TypeVar

import numpy as np

from clustersim.hardware.network import Floats, Indices, Network, NetworkWithOutages
from clustersim.spec.errors import InputError, require
from clustersim.spec.faults import SLOWEST_DRAW, Condition, Faults
from clustersim.spec.topology import Device, Topology

_Key = TypeVar("_Key")

_KINDS_NAMED = 8
_JITTER_STREAM = 1  # keeps its draws apart from those of placement, which has the same seed
# A speed at which not one tick of work is done in a run. Scaling by a power of two loses no digits.
STANDSTILL = 2.0**-100


class FaultInterval(NamedTuple):
    """A stretch of the step in which nothing changes."""

    start: float
    speeds: Floats  # by rank
    network: Network
    halted: int | None = None  # a rank whose kernels and transfers stand still


class Halt(NamedTuple):
    """A rank does nothing from `start` to `end`. Until `end`, the others cannot tell that from its death."""

    rank: int
    start: float
    end: float


class Cluster(NamedTuple):
    gpu_of_rank: Indices
    device_of_rank: Indices  # into `devices`
    devices: Sequence[Device]
    intervals: Sequence[FaultInterval]
    pauses: dict[int, tuple[tuple[float, float], ...]]  # by rank, when its host stops and goes on


def set_up(topology: Topology, gpus: Indices, faults: Faults, seed: int) -> Cluster:
    """`gpus` has each rank's GPU."""
    ranks = len(gpus)
    for condition in (faults, *faults.windows):
        for key in ("slow_gpus", "slow_nics", "paused_hosts"):
            last = max(getattr(condition, key, ()), default=0)
            require(last < ranks, key, f"there is no rank {last} among {ranks} GPUs; use 0 to {ranks - 1}")
    healthy = Network(topology, int(gpus.max()) + 1, seed)
    drawn = np.ones(ranks)
    if faults.jitter:
        drawn = (
            np.random.default_rng([seed, _JITTER_STREAM]).normal(1, faults.jitter, ranks).clip(SLOWEST_DRAW)
        )
    intervals = [
        FaultInterval(
            time,
            drawn * _speeds(faults.at(time), healthy.node_of[gpus]),
            _network(faults.at(time), healthy, gpus, seed),
        )
        for time in (0.0, *faults.changes())
    ]
    pauses: dict[int, tuple[tuple[float, float], ...]] = defaultdict(tuple)
    for window in sorted(faults.windows, key=lambda window: window.start):
        for rank in window.paused_hosts:
            pauses[rank] += ((window.start, window.end),)
    return Cluster(gpus, *devices_of(topology, gpus), intervals, dict(pauses))


def with_halt(cluster: Cluster, halt: Halt) -> Cluster:
    intervals = [cluster.intervals[0]]
    for time in sorted({halt.start, halt.end, *(each.start for each in cluster.intervals[1:])}):
        interval = [each for each in cluster.intervals if each.start <= time][-1]._replace(start=time)
        if halt.start <= time < halt.end:
            speeds = interval.speeds.copy()
            speeds[halt.rank] *= STANDSTILL
            interval = interval._replace(speeds=speeds, halted=halt.rank)
        intervals.append(interval)
    return cluster._replace(intervals=intervals)


def devices_of(topology: Topology, gpus: Indices) -> tuple[Indices, list[Device]]:
    devices = [topology.device, *(other.device for other in topology.other_devices)]
    if not topology.graph:
        return np.zeros_like(gpus), devices
    others = {name: number for number, other in enumerate(topology.other_devices, 1) for name in other.gpus}
    used, kinds = np.unique([others.get(topology.graph.gpus[gpu], 0) for gpu in gpus], return_inverse=True)
    return kinds, [devices[number] for number in used]


def _speeds(conditions: list[Condition], node_of_rank: Indices) -> Floats:
    speeds = np.ones(len(node_of_rank))
    for condition in conditions:
        speeds[list(condition.slow_gpus)] *= list(condition.slow_gpus.values())
        for node, speed in condition.slow_nodes.items():
            require(
                node in node_of_rank,
                "slow_nodes",
                f"the job has no node {node}; its last is {node_of_rank.max()}",
            )
            speeds[node_of_rank == node] *= speed
    return speeds


def _network(conditions: list[Condition], healthy: Network, gpus: Indices, seed: int) -> Network:
    slow_links = [pair for each in conditions for pair in each.slow_links.items()]
    for switch, speed in (pair for each in conditions for pair in each.slow_switches.items()):
        if switch not in (switches := healthy.vertices[healthy.gpus :]):
            raise InputError("slow_switches", f"there is no switch {switch!r}; {_hint(switch, switches)}")
        slow_links += [(f"{switch}-{neighbour}", speed) for neighbour in healthy.graph[switch]]
    slow_nics = [(int(gpus[rank]), speed) for each in conditions for rank, speed in each.slow_nics.items()]
    dead = [name for each in conditions for name in each.dead_links]
    if not (slow_links or slow_nics or dead):
        return healthy
    kind = NetworkWithOutages if dead else Network
    network = kind(healthy.topology, healthy.gpus, seed, _compounded(slow_links), _compounded(slow_nics))
    if isinstance(network, NetworkWithOutages):
        network.cut(dead, gpus)
    return network


def _hint(name: str, switches: Sequence[str]) -> str:
    """The first and last of each kind, as a cluster may have thousands."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for switch in switches:
        kinds[switch.rstrip(digits)].append(switch)
    close = get_close_matches(name[:100].rstrip(digits), kinds, n=1) or list(kinds)[:_KINDS_NAMED]
    ranges = (" to ".join(dict.fromkeys((kinds[kind][0], kinds[kind][-1]))) for kind in close)
    return f"this job has {', '.join(ranges) or 'none'}"


def _compounded(speeds: Iterable[tuple[_Key, float]]) -> dict[_Key, float]:
    product: dict[_Key, float] = {}
    for key, speed in speeds:
        product[key] = product.get(key, 1.0) * speed
    return product
