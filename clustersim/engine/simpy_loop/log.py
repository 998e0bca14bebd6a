"""Each GPU's log of spans, and the critical path through them. Memoised stretches are stored once."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.engine.record import Record, Span, State, Totals
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Op


@dataclass(frozen=True, slots=True, eq=False)
class SegmentTiming:
    """How a segment goes from one state, for each coupled GPU, in ticks from the first one's entry."""

    exits: tuple[int, ...]
    hosts: tuple[int, ...]
    spans: tuple[list[Span], ...]


@dataclass(frozen=True, slots=True, eq=False)
class ChainTiming:
    """How a chain goes from one state: the members' clocks at each boundary, and the segments between."""

    entries: list[tuple[int, ...]]
    hosts: list[tuple[int, ...]]
    latest: list[int]  # the last entry at each boundary
    segment_timings: list[SegmentTiming]


class Memoised(NamedTuple):
    timing: ChainTiming
    segments: int
    member: int
    origin: int

    def timed_segments(self) -> Iterator[tuple[SegmentTiming, int]]:
        """Each segment's timing, with the time from which its spans count."""
        for segment_timing, entries in zip(
            self.timing.segment_timings[: self.segments], self.timing.entries, strict=False
        ):
            yield segment_timing, self.origin + min(entries)


class Log(Record):
    def __init__(self) -> None:
        self.log: list[Span | Memoised] = []
        self.ends: list[int] = []

    @property
    def task_ends(self) -> Sequence[int]:
        return self.ends

    def stage_waits(self) -> Iterator[Span]:
        """They are never memoised, so nothing needs expanding."""
        return (entry for entry in self.log if isinstance(entry, Span) and entry.state == "stage")

    def transfers(
        self, wanted: Collection[Collective], repeats: bool
    ) -> dict[Collective, NDArray[np.float64]]:
        found: dict[Any, list[tuple[int, int]]] = defaultdict(list)
        for span in self._transfers(wanted, repeats):
            found[span.op].append((span.start, span.end))
        return {collective: np.array(times, float) for collective, times in found.items()}

    def _transfers(self, wanted: Collection[Collective], repeats: bool) -> Iterator[Span]:
        within: dict[SegmentTiming, list[Span]] = {}
        empty: set[tuple[ChainTiming, int]] = set()
        for entry in self.log:
            if isinstance(entry, Span):
                if entry.state == "transfer" and entry.op in wanted:
                    yield entry
            elif (entry.timing, entry.segments) not in empty:
                found = False
                for segment_timing, origin in entry.timed_segments():
                    if segment_timing not in within:
                        own = segment_timing.spans[entry.member]
                        within[segment_timing] = [
                            span for span in own if span.state == "transfer" and span.op in wanted
                        ]
                    elif not repeats:
                        continue
                    for span in within[segment_timing]:
                        found = True
                        yield span._replace(start=span.start + origin, end=span.end + origin)
                if not found:
                    empty.add((entry.timing, entry.segments))

    def spans(self) -> Iterator[Span]:
        for entry in self.log:
            if isinstance(entry, Span):
                yield entry
                continue
            for segment_timing, origin in entry.timed_segments():
                for state, op, start, end, late in segment_timing.spans[entry.member]:
                    yield Span(state, op, start + origin, end + origin, late)

    @cached_property
    def totals(self) -> Totals:
        live = [entry for entry in self.log if isinstance(entry, Span)]
        stretches = Counter(entry[:3] for entry in self.log if isinstance(entry, Memoised))
        repeats: Counter[tuple[SegmentTiming, int]] = Counter()
        for (timing, segments, member), times in stretches.items():
            for segment_timing, within in Counter(timing.segment_timings[:segments]).items():
                repeats[segment_timing, member] += times * within

        totals: dict[tuple[State, Op | None, int | None], list[int]] = defaultdict(lambda: [0, 0])
        for spans, times in [(live, 1), *((each.spans[member], n) for (each, member), n in repeats.items())]:
            for state, op, start, end, late in spans:
                total = totals[state, op, late]
                total[0] += times
                total[1] += times * (end - start)
        return totals


class _Index:
    def __init__(self, log: Log) -> None:
        self.spans: list[Span] = []  # of the compute stream
        self.transfer_ending: dict[tuple[str, int], Span] = {}
        self.late_for: dict[tuple[object, int], int | None] = {}
        for span in log.spans():
            if span.state == "meeting":
                self.late_for[span.op, span.end] = span.late
            elif span.state != "transfer":
                self.spans.append(span)
            elif isinstance(span.op, Collective) and span.end > span.start:
                self.transfer_ending[span.op.stream, span.end] = span
        self.ends = [span.end for span in self.spans]


def critical_path(logs: Sequence[Log]) -> dict[tuple[int, str], int]:
    """Walks back from the end. From a transfer that held a rank up, it goes to the member that came last."""
    index = cache(lambda number: _Index(logs[number]))
    here = max(range(len(logs)), key=lambda number: logs[number].end)
    time = logs[here].end
    spent: dict[tuple[int, str], int] = defaultdict(int)
    stream = None  # of the transfer just left, which may have been queued behind another
    while time > 0:
        own = index(here)
        transfer = own.transfer_ending.get((stream, time)) if stream else None
        span = own.spans[min(bisect_left(own.ends, time), len(own.spans) - 1)]
        if transfer is None and span.state == "exposed" and isinstance(span.op, Collective):
            transfer = own.transfer_ending.get((span.op.stream, time))
        if transfer is not None and isinstance(transfer.op, Collective):
            spent[here, transfer.op.axis] += time - transfer.start
            time, stream = transfer.start, transfer.op.stream
            late = own.late_for.get((transfer.op, time))
            here = here if late is None else late
        elif (late := own.late_for.pop((span.op, time), None)) is not None:
            here, stream = late, None
        else:
            spent[here, span.op.axis if isinstance(span.op, Collective) else span.state] += time - span.start
            time, stream = span.start, None
    return spent
