"""The ranks that show a fault: the culprits, and those to which their delay spreads."""

import networkx as nx
import numpy as np

from clustersim.result.result import Result

_PEER_GROUPS = {"tensor": "tp", "data": "dp"}
_NOTABLY_SLOW = 1.02


def find_culprits(result: Result) -> list[int]:
    """The ranks behind a slowed link, then those that others waited for. Empty for an untroubled step."""
    stragglers = [each.rank for each in result.stragglers]
    if not result.critical_path:  # only a step with faults has one
        return stragglers
    return list(dict.fromkeys(_behind_slowest_link(result) + (stragglers or _slowest_gpu(result))))


def pipeline_of(result: Result, rank: int) -> list[int]:
    """The rank at each stage of its pipeline."""
    return _group_of(result, "pp", rank)


def peers_of(result: Result, rank: int) -> dict[str, int]:
    """The next rank along each axis that the job is split on."""
    groups = {axis: _group_of(result, family, rank) for axis, family in _PEER_GROUPS.items()}
    return {
        axis: group[(group.index(rank) + 1) % len(group)] for axis, group in groups.items() if len(group) > 1
    }


def _group_of(result: Result, family: str, rank: int) -> list[int]:
    groups = result.internals.plan.grid.groups(family)
    return list(map(int, groups[(groups == rank).any(axis=1)][0]))


def _slowest_gpu(result: Result) -> list[int]:
    """One that nobody waits for, as in a step bound by the host, still computes longer than its like."""
    simulated = {number: result.rank(number) for number in result.internals.timelines}
    quickest = {rank.plan: rank.compute_s for rank in sorted(simulated.values(), key=lambda r: -r.compute_s)}
    slowness = {number: rank.compute_s / quickest[rank.plan] for number, rank in simulated.items()}
    slowest = max(slowness, key=lambda number: slowness[number])
    return [slowest] if slowness[slowest] > _NOTABLY_SLOW else []


def _behind_slowest_link(result: Result) -> list[int]:
    """The ranks nearest to the link that has lost the most bandwidth, if any has. For a NIC, its own."""
    network = result.internals.network_use.network
    both_ways = np.bincount(network.edge_of_link, network.bandwidth[: len(network.edge_of_link)])
    speeds = both_ways / [2 * trunk.bandwidth for trunk in network.trunks]
    if np.allclose(speeds, 1):
        return []
    rank_at = {network.vertices[gpu]: rank for rank, gpu in enumerate(gpu_of_rank(result))}
    layers = nx.bfs_layers(network.graph, network.vertices[network.ends[speeds.argmin(), 0]])
    return next(filter(None, (sorted(rank_at[v] for v in layer if v in rank_at) for layer in layers)), [])


def gpu_of_rank(result: Result) -> list[int]:
    gpus = np.arange(result.gpus)
    for family in result.internals.network_use.families:
        gpus[family.ranks] = family.communicators.groups
    return list(map(int, gpus))
