"""Routes the programs' collectives on a network, folds the ranks, and describes the rest to the engine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from clustersim.engine import folding
from clustersim.engine.inputs import KernelCost, Processor, Rank, Transfer
from clustersim.hardware.communicators import Communicators
from clustersim.hardware.kernels import issue_seconds, kernel_time
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import REDUCING_KINDS, Collective, Communicator
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Programs
from clustersim.result.network_use import Routed
from clustersim.simulation.cluster import STANDSTILL, Cluster
from clustersim.spec.limits import require_memory
from clustersim.spec.topology import Device, Topology

_BYTES_PER_SLOT = 1000  # of this process for a collective on a GPU, measured with jitter


def as_run(collective: Collective, communicator: Communicator) -> Collective:
    """A copy engine holds no SMs, but cannot reduce."""
    copies = communicator.copy_engine and collective.kind not in REDUCING_KINDS
    return collective._replace(sms=0) if copies else collective


def route(programs: Programs, network: Network, gpu_of_rank: Indices) -> list[Routed]:
    """For each communicator in use, how its collectives run and which links they load."""
    used: dict[Communicator, dict[int, dict[Collective, int]]] = defaultdict(lambda: defaultdict(dict))
    for number, program in enumerate(programs.distinct):
        for collective, count in program.collectives.items():
            used[program.communicators[collective.communicator]][number][collective] = count
    return [_route(each, counts, programs, network, gpu_of_rank) for each, counts in used.items()]


def _route(
    communicator: Communicator,
    counts: dict[int, dict[Collective, int]],
    programs: Programs,
    network: Network,
    gpu_of_rank: Indices,
) -> Routed:
    placed = Communicators(network, gpu_of_rank[communicator.groups])
    collectives = dict.fromkeys(collective for own in counts.values() for collective in own)
    algorithms = {each: placed.algorithms(as_run(each, communicator)) for each in collectives}

    # All members of a group start the same collectives, so its first stands for it.
    leaders, ways = programs.of_rank[communicator.groups[:, 0]], int(placed.way_of_group.max()) + 1
    kinds, kind_of_group = np.unique(leaders * ways + placed.way_of_group, return_inverse=True)
    runs = [
        [(each, algorithms[each][kind % ways], count) for each, count in counts.get(kind // ways, {}).items()]
        for kind in kinds.tolist()
    ]
    kinds_using: dict[Pattern, set[int]] = defaultdict(set)
    for kind, own in enumerate(runs):
        for _, algorithm, _ in own:
            if algorithm.pattern:
                kinds_using[algorithm.pattern].add(kind)
    traffic = {
        pattern: placed.traffic(pattern, np.flatnonzero(np.isin(kind_of_group, list(using))))
        for pattern, using in kinds_using.items()
    }
    return Routed(communicator, placed, runs, kind_of_group, traffic)


def price(
    programs: Programs, cluster: Cluster, routed: Sequence[Sequence[Routed]], fold: bool, host: bool
) -> tuple[list[list[Rank]], folding.Classes]:
    """For each interval between faults, a rank for the engine from each class of ranks; and the classes."""
    contended = [[_contended(each) for each in in_interval] for in_interval in routed]
    structure = [
        folding.Groups(
            each.communicator.groups,
            _ways([in_interval[number] for in_interval in routed]),
            [loads for in_interval in contended for loads in in_interval[number].values()],
        )
        for number, each in enumerate(routed[0])
    ]
    network = cluster.intervals[0].network
    if fold:
        folded = folding.fold(_kinds(programs, cluster), len(network.bandwidth), structure)
    else:
        folded = folding.unfolded(len(programs.of_rank), len(network.bandwidth), structure)

    unlike = np.bincount(programs.of_rank[folded.ranks.first], minlength=len(programs.distinct))
    slots = int(unlike @ [len(each.collectives) for each in programs.distinct]) * len(cluster.intervals)
    require_memory(_BYTES_PER_SLOT * slots, f"the collectives of {unlike.sum():,} unlike GPUs")
    processors = [processor(network.topology, device, host) for device in cluster.devices]
    by_interval = []
    for interval, in_interval, loads in zip(cluster.intervals, routed, contended, strict=True):
        transfers: list[dict[Collective, Transfer]] = [{} for _ in folded.ranks.first]
        halted = None if interval.halted is None else int(folded.ranks.of[interval.halted])
        for number, each in enumerate(in_interval):
            for collective, transfer in _transfers(each, folded, number, loads[number]):
                if halted in transfer.members:
                    transfer.seconds /= STANDSTILL
                    transfer.memory *= STANDSTILL
                    transfer.scale *= STANDSTILL
                for member in transfer.members:
                    transfers[member][collective] = transfer
        by_interval.append(
            [
                Rank(
                    rank,
                    programs.at(rank),
                    processors[cluster.device_of_rank[rank]],
                    own,
                    float(interval.speeds[rank]),
                    cluster.pauses.get(rank, ()),
                )
                for rank, own in zip(folded.ranks.first.tolist(), transfers, strict=True)
            ]
        )
    return by_interval, folded.ranks


def processor(topology: Topology, device: Device, host: bool = True) -> Processor:
    """Without `host`, issuing an operation takes no time."""

    @cache
    def cost(kernel: Kernel | Opaque) -> KernelCost:
        return kernel if isinstance(kernel, Opaque) else kernel_time(device, kernel)

    issue = partial(issue_seconds, topology.node.host) if host else Processor.issue
    return Processor(cost, issue, most_reserved=topology.collectives.max_sms / device.sms)


def _kinds(programs: Programs, cluster: Cluster) -> Indices:
    """Equal for ranks with the same program, device, speeds and pauses."""
    kinds = programs.of_rank
    paused = np.zeros(len(kinds))
    paused[list(cluster.pauses)] = np.array(list(cluster.pauses)) + 1
    for trait in (cluster.device_of_rank, paused, *(interval.speeds for interval in cluster.intervals)):
        values = np.unique(trait, return_inverse=True)[1]
        kinds = np.unique(kinds * len(kinds) + values, return_inverse=True)[1]
    return kinds


def _ways(by_interval: Sequence[Routed]) -> Indices:
    """Equal for groups that lie alike throughout: the way round a dead link may be a long one."""
    ways = by_interval[0].placed.way_of_group
    for later in by_interval[1:]:
        ways = np.unique(ways * len(ways) + later.placed.way_of_group, return_inverse=True)[1]
    return ways


def _contended(routed: Routed) -> dict[Pattern, folding.LinkLoads]:
    """Seconds per byte, on the links that could hold a transfer back."""
    network, loads = routed.placed.network, {}
    for pattern, (group, link, share) in routed.traffic.items():
        kept = network.can_saturate[link]
        loads[pattern] = folding.LinkLoads(
            group[kept], link[kept], share[kept] / network.bandwidth[link[kept]]
        )
    return loads


def _transfers(
    routed: Routed, folded: folding.Folding, number: int, contended: dict[Pattern, folding.LinkLoads]
) -> Iterator[tuple[Collective, Transfer]]:
    class_loads = {pattern: folded.class_loads(number, loads) for pattern, loads in contended.items()}
    sms, first = routed.placed.network.topology.device.sms, folded.groups[number].first
    classes = folded.ranks.of[routed.communicator.groups[first]].tolist()
    for group_class, kind in enumerate(routed.kind_of_group[first].tolist()):
        members = tuple(sorted(set(classes[group_class])))
        for collective, algorithm, _ in routed.runs[kind]:
            slowest, links = class_loads[algorithm.pattern][group_class] if algorithm.pattern else (0.0, ())
            seconds = algorithm.seconds(slowest)
            pace = 1 / seconds if seconds else 0.0
            memory, scale = algorithm.in_memory * pace, algorithm.volume * pace
            yield collective, Transfer(members, seconds, links, algorithm.sms / sms, memory, scale)
