"""Prices a plan's collectives on a network, folds the ranks, and describes the rest to the engine."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from clustersim.engine import folding
from clustersim.engine.inputs import Processor, Rank, Transfer
from clustersim.hardware.host import issue_seconds
from clustersim.hardware.kernels import kernel_time
from clustersim.hardware.nccl import Algorithm, Spread, choose_algorithm
from clustersim.hardware.network import Floats, Indices, Network
from clustersim.hardware.traffic import Pattern, link_loads, placements
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import collectives_of
from clustersim.plan.plan import Plan

_REDUCING = ("all_reduce", "reduce_scatter")


@dataclass
class Communicators:
    """A family of groups, and how each of its collectives runs on each way that a group lies on nodes."""

    groups: Indices
    way_of_group: Indices
    algorithms: dict[Collective, list[Algorithm]] = field(default_factory=dict)
    loads: dict[Pattern, folding.LinkLoads] = field(default_factory=dict)


def price(plan: Plan, network: Network, speeds: Floats, fold: bool) -> tuple[list[Rank], folding.Classes]:
    """One rank for the engine from each class of ranks, and the classes."""
    topology = network.topology
    used = [collectives_of(variant.program) for variant in plan.variants]
    families = _communicators(plan, network, used)
    structure = [
        folding.Family(each.groups, each.way_of_group, list(each.loads.values())) for each in families
    ]
    links = len(network.bandwidth)
    if fold:
        speed_kinds = np.unique(speeds, return_inverse=True)[1]
        folded = folding.fold(speed_kinds * len(plan.variants) + plan.variant_of_rank, links, structure)
    else:
        folded = folding.unfolded(network.gpus, links, structure)

    transfers: list[dict[Collective, Transfer]] = [{} for _ in folded.ranks.first]
    for number, family in enumerate(families):
        _add_transfers(transfers, plan, network, used, family, folded, number)
    processor = Processor(
        cost=cache(partial(kernel_time, topology.device)),
        issue=partial(issue_seconds, topology.node.host),
        most_reserved=topology.collectives.max_sms / topology.device.sms,
    )
    ranks = [
        Rank(rank, plan.variants[plan.variant_of_rank[rank]].program, processor, own, float(speeds[rank]))
        for rank, own in zip(folded.ranks.first.tolist(), transfers, strict=True)
    ]
    return ranks, folded.ranks


def _communicators(plan: Plan, network: Network, used: list[list[Collective]]) -> list[Communicators]:
    users: dict[tuple[str, tuple[int, ...]], dict[Collective, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for variant, collectives in enumerate(used):
        for collective in collectives:
            users[collective.group, collective.peers][collective].append(variant)

    families = []
    for (name, peers), variants_of in users.items():
        groups = plan.grid.groups(name, peers)
        ways, way_of_group = placements(network, groups)
        latency = network.latency(groups[:, 0], groups[:, -1])
        spreads = [Spread(len(way), int(way[-1]) + 1, int(np.bincount(way).min()), latency) for way in ways]
        family = Communicators(groups, way_of_group)
        variants_using: dict[Pattern, set[int]] = defaultdict(set)
        for collective, variants in variants_of.items():
            family.algorithms[collective] = [_algorithm(plan, network, collective, each) for each in spreads]
            for algorithm in family.algorithms[collective]:
                if algorithm.pattern:
                    variants_using[algorithm.pattern].update(variants)
        for pattern, using in variants_using.items():
            chosen = np.flatnonzero(np.isin(plan.variant_of_rank[groups[:, 0]], list(using)))
            group, link, load = link_loads(network, groups[chosen], pattern)
            family.loads[pattern] = folding.LinkLoads(chosen[group], link, load)
        families.append(family)
    return families


def _algorithm(plan: Plan, network: Network, collective: Collective, spread: Spread) -> Algorithm:
    if collective.axis in plan.job.workload.overlap.copy_engine and collective.kind not in _REDUCING:
        collective = collective._replace(sms=0)
    return choose_algorithm(collective, spread, network.topology)


def _add_transfers(
    transfers: list[dict[Collective, Transfer]],
    plan: Plan,
    network: Network,
    used: list[list[Collective]],
    family: Communicators,
    folded: folding.Folding,
    number: int,
) -> None:
    device = network.topology.device
    class_loads = {pattern: folded.class_loads(number, loads) for pattern, loads in family.loads.items()}
    own = cache(lambda variant: [each for each in used[variant] if each in family.algorithms])
    for group_class, group in enumerate(folded.groups[number].first.tolist()):
        members = tuple(sorted(set(folded.ranks.of[family.groups[group]].tolist())))
        for collective in own(int(plan.variant_of_rank[family.groups[group, 0]])):
            algorithm = family.algorithms[collective][family.way_of_group[group]]
            slowest, loads = (
                class_loads[algorithm.pattern].get(group_class, (0, [])) if algorithm.pattern else (0, [])
            )
            seconds = algorithm.seconds(slowest)
            pace = 1 / seconds if seconds else 0.0
            links = tuple([(link, load * algorithm.volume * pace) for link, load in loads])
            transfer = Transfer(
                members, seconds, links, algorithm.sms / device.sms, algorithm.in_memory * pace
            )
            for member in members:
                transfers[member][collective] = transfer
