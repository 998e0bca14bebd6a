"""Routes a plan's collectives on a network, folds the ranks, and describes the rest to the engine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from clustersim.engine import folding
from clustersim.engine.inputs import Processor, Rank, Transfer
from clustersim.hardware.communicators import Communicators
from clustersim.hardware.host import issue_seconds
from clustersim.hardware.kernels import kernel_time
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective
from clustersim.plan.plan import Plan
from clustersim.result.network_use import Routed
from clustersim.simulation.cluster import Cluster
from clustersim.spec.topology import Device, Topology

_REDUCING = ("all_reduce", "reduce_scatter")


def as_run(collective: Collective, by_copy_engine: Sequence[str]) -> Collective:
    """A copy engine holds no SMs, but cannot reduce."""
    copies = collective.axis in by_copy_engine and collective.kind not in _REDUCING
    return collective._replace(sms=0) if copies else collective


def route(plan: Plan, network: Network, gpu_of_rank: Indices) -> list[Routed]:
    users: dict[tuple[str, tuple[int, ...]], dict[Collective, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for number, variant in enumerate(plan.variants):
        for collective in variant.collectives:
            users[collective.group, collective.peers][collective].append(number)

    by_copy_engine = plan.job.workload.overlap.copy_engine
    families = []
    for (name, peers), variants_of in users.items():
        ranks = plan.grid.groups(name, peers)
        family = Routed(name, ranks, Communicators(network, gpu_of_rank[ranks]), {}, {})
        variants_using: dict[Pattern, set[int]] = defaultdict(set)
        for collective, variants in variants_of.items():
            algorithms = family.communicators.algorithms(as_run(collective, by_copy_engine))
            family.algorithms[collective] = algorithms
            for pattern in filter(None, (algorithm.pattern for algorithm in algorithms)):
                variants_using[pattern].update(variants)
        for pattern, using in variants_using.items():
            ways = [
                way
                for each in family.algorithms.values()
                for way, a in enumerate(each)
                if a.pattern == pattern
            ]
            chosen = np.isin(plan.variant_of_rank[ranks[:, 0]], list(using)) & np.isin(
                family.communicators.way_of_group, ways
            )
            if chosen.any():
                family.traffic[pattern] = family.communicators.traffic(pattern, np.flatnonzero(chosen))
        families.append(family)
    return families


def price(
    plan: Plan, cluster: Cluster, routed: Sequence[Sequence[Routed]], fold: bool
) -> tuple[list[list[Rank]], folding.Classes]:
    """For each spell, a rank for the engine from each class of ranks; and the classes."""
    contended = [[_contended(family) for family in families] for families in routed]
    structure = [
        folding.Family(
            family.ranks,
            family.communicators.way_of_group,
            [loads for families in contended for loads in families[number].values()],
        )
        for number, family in enumerate(routed[0])
    ]
    network = cluster.spells[0].network
    if fold:
        folded = folding.fold(_kinds(plan, cluster), len(network.bandwidth), structure)
    else:
        folded = folding.unfolded(plan.job.gpus, len(network.bandwidth), structure)

    processors = [_processor(network.topology, device) for device in cluster.devices]
    by_spell = []
    for spell, families, loads in zip(cluster.spells, routed, contended, strict=True):
        transfers: list[dict[Collective, Transfer]] = [{} for _ in folded.ranks.first]
        for number, family in enumerate(families):
            for collective, transfer in _transfers(plan, family, folded, number, loads[number]):
                for member in transfer.members:
                    transfers[member][collective] = transfer
        by_spell.append(
            [
                Rank(
                    rank,
                    plan.of_rank(rank).program,
                    processors[cluster.device_of_rank[rank]],
                    own,
                    float(spell.speeds[rank]),
                    cluster.pauses.get(rank, ()),
                )
                for rank, own in zip(folded.ranks.first.tolist(), transfers, strict=True)
            ]
        )
    return by_spell, folded.ranks


def _kinds(plan: Plan, cluster: Cluster) -> Indices:
    """Equal for ranks with the same program, device, speeds and pauses."""
    paused = np.zeros(plan.job.gpus)
    paused[list(cluster.pauses)] = np.array(list(cluster.pauses)) + 1
    kinds = plan.variant_of_rank
    for trait in (cluster.device_of_rank, paused, *(spell.speeds for spell in cluster.spells)):
        values = np.unique(trait, return_inverse=True)[1]
        kinds = np.unique(kinds * plan.job.gpus + values, return_inverse=True)[1]
    return kinds


def _contended(family: Routed) -> dict[Pattern, folding.LinkLoads]:
    """Seconds per byte, on the links that could hold a transfer back."""
    network, loads = family.communicators.network, {}
    for pattern, (group, link, share) in family.traffic.items():
        kept = network.can_saturate[link]
        loads[pattern] = folding.LinkLoads(
            group[kept], link[kept], share[kept] / network.bandwidth[link[kept]]
        )
    return loads


def _transfers(
    plan: Plan,
    family: Routed,
    folded: folding.Folding,
    number: int,
    contended: dict[Pattern, folding.LinkLoads],
) -> Iterator[tuple[Collective, Transfer]]:
    class_loads: dict[Pattern | None, folding.ClassLoads] = {
        pattern: folded.class_loads(number, loads) for pattern, loads in contended.items()
    }
    sms = family.communicators.network.topology.device.sms
    used_by = cache(lambda variant: [each for each in variant.collectives if each in family.algorithms])
    for group_class, group in enumerate(folded.groups[number].first.tolist()):
        members = tuple(sorted(set(folded.ranks.of[family.ranks[group]].tolist())))
        for collective in used_by(plan.of_rank(family.ranks[group, 0])):
            algorithm = family.algorithms[collective][family.communicators.way_of_group[group]]
            slowest, loads = class_loads.get(algorithm.pattern, {}).get(group_class, (0.0, []))
            seconds = algorithm.seconds(slowest)
            pace = 1 / seconds if seconds else 0.0
            links = tuple([(link, load * algorithm.volume * pace) for link, load in loads])
            yield (
                collective,
                Transfer(members, seconds, links, algorithm.sms / sms, algorithm.in_memory * pace),
            )


def _processor(topology: Topology, device: Device) -> Processor:
    return Processor(
        cost=cache(partial(kernel_time, device)),
        issue=partial(issue_seconds, topology.node.host),
        most_reserved=topology.collectives.max_sms / device.sms,
    )
