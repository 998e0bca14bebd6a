"""A schedule reduced to counts, from which a step's least time and memory follow by multiplying with costs.

Counts are arrays whose last two axes are the stage and the kind of work.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.plan.schedules.entries import Await, Entry, Post, Schedule, Transfer
from clustersim.spec.actions import Action, Overlapped
from clustersim.spec.job import Job

Counts = NDArray[np.float64]


class Work(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    HAND_OVER = 2  # of the stage's output, or of its gradient
    INPUT_GRADIENT = 3
    WEIGHT_GRADIENT = 4
    MERGED_FORWARD = 5
    MERGED_BACKWARD = 6


FORWARDS = (Work.FORWARD, Work.MERGED_FORWARD)
_PLAIN = {"F": Work.FORWARD, "B": Work.BACKWARD, "I": Work.INPUT_GRADIENT, "W": Work.WEIGHT_GRADIENT}


@dataclass(frozen=True)
class Outline:
    held: tuple[tuple[int, ...], ...]  # each rank's stages
    own: Counts  # all that each rank does
    paths: Counts  # runs of work that can only happen one after another
    path_ends: NDArray[np.int64]  # the rank on which each path ends
    live: Counts  # at moments that may be a rank's peak, the work that has left its memory behind
    running: Counts  # and the pass that is under way
    moment_ranks: NDArray[np.int64]

    def extended(self, longer: "Outline", periods: int) -> "Outline":
        """The outline of `periods` more periods of the steady phase, of which `longer` has one more."""
        return replace(
            longer,
            own=self.own + periods * (longer.own - self.own),
            paths=self.paths + periods * (longer.paths - self.paths),
        )


def spare_periods(job: Job) -> int:
    """How often the steady phase repeats, a microbatch per rank each time, beyond its shortest form."""
    pipeline, ranks = job.workload.pipeline, job.workload.parallel.pipeline
    odd_rounds = pipeline.schedule == "zb_interleaved" and job.microbatches % ranks
    if pipeline.schedule == "gpipe" or pipeline.group_size or odd_rounds:
        return 0
    return max(0, job.microbatches // ranks - 2)


def draw_outline(schedule: Schedule, stages: int) -> Outline:
    rows = [_Row(entries, stages) for entries in schedule.ranks]
    own = np.array([row.work() for row in rows])
    # What each stage adds to a microbatch's way up, and to its way down.
    done = own.sum(axis=0)
    is_split = done[:, Work.INPUT_GRADIENT].any() or done[:, Work.MERGED_BACKWARD].any()
    up, down = np.zeros((2, stages, len(Work)))
    up[:, Work.FORWARD] = down[:, Work.INPUT_GRADIENT if is_split else Work.BACKWARD] = 1
    for stage in {stage for row in rows for stage in row.handed_over}:
        up[stage, Work.HAND_OVER] = down[stage, Work.HAND_OVER] = 1

    paths = [path for rank, row in enumerate(rows) for path in row.paths(rank, up, down)]
    moments = [(rank, *moment) for rank, row in enumerate(rows) for moment in row.moments()]
    return Outline(
        held=tuple(row.held for row in rows),
        own=own,
        paths=np.array([counts for counts, _ in paths]),
        path_ends=np.array([end for _, end in paths]),
        live=np.array([live for _, live, _ in moments]),
        running=np.array([running for _, _, running in moments]),
        moment_ranks=np.array([rank for rank, _, _ in moments]),
    )


class _Event(NamedTuple):
    place: int  # among the rank's entries
    stage: int
    work: Work
    takes_time: bool = True
    holds: int = 1  # of the memory that such work leaves behind; a hand-over's buffer is later given back


def _events(entries: Sequence[Entry]) -> Iterator[_Event]:
    for place, entry in enumerate(entries):
        if isinstance(entry, Action):
            yield _Event(place, entry.stage, _PLAIN[entry.kind])
        elif isinstance(entry, Overlapped):
            # The backward comes first, so that no moment has the forward's tensors on top of all of its.
            yield _Event(place, entry.backward.stage, Work.MERGED_BACKWARD)
            yield _Event(place, entry.forward.stage, Work.MERGED_FORWARD)
        elif isinstance(entry, Post):
            for number, transfer in enumerate(entry.transfers):
                holds = 1 if transfer.end == "recv" else -entry.blocking
                yield _Event(place, _boundary(transfer), Work.HAND_OVER, entry.blocking and not number, holds)
        elif isinstance(entry, Await) and entry.transfer.end == "send":
            yield _Event(place, _boundary(entry.transfer), Work.HAND_OVER, False, -1)


class _Row:
    """One rank's entries."""

    def __init__(self, entries: Sequence[Entry], stages: int) -> None:
        self._stages, self._events = stages, list(_events(entries))
        self._passes = [event for event in self._events if event.work != Work.HAND_OVER]
        self.held = tuple(sorted({event.stage for event in self._passes}))
        self.handed_over = {event.stage for event in self._events if event.work == Work.HAND_OVER}
        timed = [event for event in self._events if event.takes_time]
        self._places = np.array([event.place for event in timed])
        self._cells = np.array([event.stage * len(Work) + event.work for event in timed])

    def work(self, first: int = 0, last: float = np.inf) -> Counts:
        cells = self._cells[(first <= self._places) & (self._places <= last)]
        return np.bincount(cells, minlength=self._stages * len(Work)).reshape(-1, len(Work)).astype(float)

    def paths(self, rank: int, up: Counts, down: Counts) -> Iterator[tuple[Counts, int]]:
        """A microbatch's way here, then this rank's own work, then a microbatch's way on and back down."""
        forwards = [event for event in self._passes if event.work in FORWARDS]
        backwards = [event for event in self._passes if event.work not in (*FORWARDS, Work.WEIGHT_GRADIENT)]
        stages, is_hand_over = np.arange(self._stages)[:, None], np.arange(len(Work)) == Work.HAND_OVER

        def before(event: _Event) -> NDArray[np.bool_]:
            return stages < event.stage

        def after(event: _Event) -> NDArray[np.bool_]:
            return np.where(is_hand_over, stages >= event.stage, stages > event.stage)

        starts = (
            (forwards[0].place, up * before(forwards[0])),
            (backwards[0].place, up + down * after(backwards[0])),
        )
        ends = [(self._passes[-1].place, 0 * up, rank)]
        # Rank 0 finishes last, but rank 1 often has far more weights left to reduce.
        for end in range(min(2, self._stages)):
            way_down = down * (stages >= end)
            ends.append((forwards[-1].place, up * after(forwards[-1]) + way_down, end))
            if backwards[-1].stage >= end:
                ends.append((backwards[-1].place, way_down * before(backwards[-1]), end))
        for (first, way_here), (last, way_on, end) in product(starts, ends):
            yield (first <= last) * (way_here + self.work(first, last) + way_on), end

    def moments(self) -> Iterator[tuple[Counts, Counts]]:
        """While the same two passes repeat, memory moves in a straight line, so only turns can be peaks."""
        kinds = [(event.stage, event.work) for event in self._passes]
        live, turn = np.zeros((self._stages, len(Work))), 0
        for _, stage, work, _, holds in self._events:
            if work != Work.HAND_OVER:
                if not kinds[turn - 2 : turn] == kinds[turn : turn + 2] == kinds[turn + 2 : turn + 4]:
                    running = np.zeros_like(live)
                    running[stage, work] = 1
                    yield live.copy(), running
                turn += 1
            live[stage, work] += holds


def _boundary(transfer: Transfer) -> int:
    """The stage whose output, or whose output's gradient, this is."""
    return transfer.producer.stage - (transfer.producer.kind != "F")
