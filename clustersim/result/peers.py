"""The ranks that one rank of a training job works with."""

from clustersim.result.result import Result

_PEER_GROUPS = {"tensor": "tp", "data": "dp"}


def pipeline_of(result: Result, rank: int) -> list[int]:
    """The rank at each stage of its pipeline."""
    return _group_of(result, "pp", rank)


def peers_of(result: Result, rank: int) -> dict[str, int]:
    """The next rank along each axis that the job is split on."""
    groups = {axis: _group_of(result, kind, rank) for axis, kind in _PEER_GROUPS.items()}
    return {
        axis: group[(group.index(rank) + 1) % len(group)] for axis, group in groups.items() if len(group) > 1
    }


def _group_of(result: Result, kind: str, rank: int) -> list[int]:
    groups = result.internals.plan.grid.groups(kind)
    return list(map(int, groups[(groups == rank).any(axis=1)][0]))
