"""The timeline's geometry: a box per pass, in seconds along x and stages down y."""

from collections.abc import Iterator
from typing import NamedTuple

from clustersim.ops.collectives import Collective
from clustersim.report.plot.rows import choose_rows
from clustersim.report.plot.waits import waits_for_peers
from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.spec.actions import parts

Stretch = tuple[float, float]

ROW_HEIGHT = 0.86

_PASSES = {"F": "forward", "B": "backward", "I": "input gradient", "W": "weight gradient"}
# A hand-over is only ever a wait, so it is left as idle. Other chores count with the optimizer.
_CHORES = {"reduce gradients": "gradient reduction", "deferred head gradients": "weight gradient"}
_WAIT = "hand-over"
_VISIBLE = 0.005  # of a task


class Box(NamedTuple):
    start: float
    end: float
    top: float
    height: float
    kind: str
    lateness: float = 0.0  # from 0 for a rank's first chunk to 1 for its last
    microbatch: int | None = None


def lay_out(result: Result) -> list[Box]:
    boxes: list[Box] = []
    for number, row in enumerate(choose_rows(result)):
        boxes += _row(result.rank(row.rank), number)
        if row.shows_waits:
            boxes += _late_peers(result.rank(row.rank), number)
    return boxes


def _row(rank: RankResult, row: int) -> Iterator[Box]:
    tasks = list(rank.parts())
    held = {action.stage for label, _, _ in tasks if not isinstance(label, str) for action in parts(label)}
    # The rank's own stage comes first, so that each direction of DualPipe keeps one shade throughout.
    chunks = sorted(held, key=lambda stage: (stage != rank.pipeline_rank, stage))
    lateness = {stage: chunk / max(len(chunks) - 1, 1) for chunk, stage in enumerate(chunks)}
    top, waits = row - ROW_HEIGHT / 2, _waits_in_chores(rank)
    for label, start, end in tasks:
        if not isinstance(label, str):
            height = ROW_HEIGHT / len(parts(label))  # an overlapped pair is a forward above a backward
            for level, (stage, kind, microbatch) in enumerate(parts(label)):
                yield Box(
                    start, end, top + level * height, height, _PASSES[kind], lateness[stage], microbatch
                )
        elif label != _WAIT:
            for busy in _without(waits, start, end):
                yield Box(*busy, top, ROW_HEIGHT, _CHORES.get(label, "optimizer"))


def _late_peers(rank: RankResult, row: int) -> Iterator[Box]:
    """A task's waits are too many and too short to see, so they are gathered at its start."""
    for (_, start, end), waited in zip(rank.parts(), waits_for_peers(rank), strict=True):
        if waited > _VISIBLE * (end - start):
            yield Box(start, start + waited, row - ROW_HEIGHT / 2, ROW_HEIGHT, "waiting for a peer")


def _waits_in_chores(rank: RankResult) -> list[Stretch]:
    """A stage that drains early waits for the rest inside its optimizer step, which is idle time too."""
    waits = rank.stage_waits()
    return [
        (start, end) for _, op, start, end in waits if isinstance(op, Collective) and op.kind != "send_recv"
    ]


def _without(waits: list[Stretch], start: float, end: float) -> Iterator[Stretch]:
    inside = [time for wait in waits if start <= wait[0] < end for time in wait]
    edges = [start, *inside, end]
    return ((first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if last > first)
