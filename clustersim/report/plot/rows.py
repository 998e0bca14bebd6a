"""Which ranks the timeline draws: one per stage, or where there is a fault, those that show it."""

from typing import NamedTuple

from clustersim.report.culprits import find_culprits, peers_of, pipeline_of
from clustersim.result.result import Result


class Row(NamedTuple):
    rank: int
    label: str = ""  # empty where the rows are simply the stages
    is_culprit: bool = False
    shows_waits: bool = False


def choose_rows(result: Result) -> list[Row]:
    if not (culprits := find_culprits(result)):
        return [Row(stage.rank) for stage in result.stages]
    rows = []
    for stage, rank in enumerate(pipeline_of(result, culprits[0])):
        is_culprit = rank == culprits[0]
        rows.append(Row(rank, f"stage {stage}, rank {rank}", is_culprit, shows_waits=is_culprit))
        if is_culprit:
            peers = peers_of(result, rank).items()
            rows += [Row(peer, f"{axis} peer, rank {peer}", shows_waits=True) for axis, peer in peers]
    return rows
