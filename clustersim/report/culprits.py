"""The ranks that show a fault: the culprits, and those to which their delay spreads."""

import networkx as nx
import numpy as np

from clustersim.hardware.link_faults import edge_named
from clustersim.result.result import Result
from clustersim.spec.faults import Condition

_PEER_GROUPS = {"tensor": "tp", "data": "dp"}


def find_culprits(result: Result) -> list[int]:
    """The ranks behind a slowed link, then those that others waited for. Empty for an untroubled step."""
    faults = result.faults
    behind_links = [rank for each in (faults, *faults.windows) for rank in _behind_links(result, each)]
    named = [
        rank
        for each in (faults, *faults.windows)
        for rank in (*each.slow_gpus, *getattr(each, "paused_hosts", ()))
    ]
    return list(dict.fromkeys(behind_links + ([each.rank for each in result.stragglers] or named[:1])))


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


def _behind_links(result: Result, condition: Condition) -> list[int]:
    """The ranks with slow NICs, and those nearest to the first slow or dead link or switch."""
    network = result.internals.network_use.network
    links = [*condition.dead_links, *condition.slow_links]
    places = [min(edge_named(network.graph, name, "")) for name in links[:1]] + list(condition.slow_switches)
    if not places:
        return list(condition.slow_nics)
    rank_at = {network.vertices[gpu]: rank for rank, gpu in enumerate(gpu_of_rank(result))}
    layers = (
        sorted(rank_at[v] for v in layer if v in rank_at) for layer in nx.bfs_layers(network.graph, places[0])
    )
    return [*condition.slow_nics, *next(filter(None, layers), [])]


def gpu_of_rank(result: Result) -> list[int]:
    gpus = np.arange(result.gpus)
    for family in result.internals.network_use.families:
        gpus[family.ranks] = family.communicators.groups
    return list(map(int, gpus))
