"""The chain of kernels, transfers and host waits, across ranks, that decided when the step ended."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from clustersim.engine.clock import TICKS_PER_SECOND
from clustersim.engine.timeline import Span, Timeline
from clustersim.ops.collectives import Collective


@dataclass(frozen=True)
class PathShare:
    """The time that the critical path spent on one rank: in "compute", with the "host", or in the transfers
    of an axis such as "tensor"."""

    rank: int
    activity: str
    time_s: float


class _Index:
    def __init__(self, timeline: Timeline) -> None:
        self.spans: list[Span] = []  # of the compute stream
        self.transfer_ending: dict[tuple[str, int], Span] = {}
        self.late_for: dict[tuple[object, int], int | None] = {}
        for span in timeline.spans():
            if span.state == "meeting":
                self.late_for[span.op, span.end] = span.late
            elif span.state != "transfer":
                self.spans.append(span)
            elif isinstance(span.op, Collective) and span.end > span.start:
                self.transfer_ending[span.op.stream, span.end] = span
        self.ends = [span.end for span in self.spans]


def critical_path(timelines: Sequence[Timeline], ranks: Sequence[int]) -> tuple[PathShare, ...]:
    """Walks back from the end. From a transfer that held a rank up, it goes to the member that came last."""
    index = cache(lambda number: _Index(timelines[number]))
    here = max(range(len(timelines)), key=lambda number: timelines[number].task_ends[-1])
    time = timelines[here].task_ends[-1]
    spent: dict[tuple[int, str], int] = defaultdict(int)
    stream = None  # of the transfer just left, which may have been queued behind another
    while time > 0:
        own = index(here)
        transfer = own.transfer_ending.get((stream, time)) if stream else None
        span = own.spans[min(bisect_left(own.ends, time), len(own.spans) - 1)]
        if transfer is None and span.state == "exposed" and isinstance(span.op, Collective):
            transfer = own.transfer_ending.get((span.op.stream, time))
        if transfer is not None and isinstance(transfer.op, Collective):
            spent[ranks[here], transfer.op.axis] += time - transfer.start
            time, stream = transfer.start, transfer.op.stream
            late = own.late_for.get((transfer.op, time))
            here = here if late is None else late
        elif (late := own.late_for.pop((span.op, time), None)) is not None:
            here, stream = late, None
        else:
            spent[ranks[here], span.op.axis if isinstance(span.op, Collective) else span.state] += (
                time - span.start
            )
            time, stream = span.start, None
    ordered = sorted(spent.items(), key=lambda item: (-item[1], item[0]))
    return tuple(PathShare(rank, activity, ticks / TICKS_PER_SECOND) for (rank, activity), ticks in ordered)
