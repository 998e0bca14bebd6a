"""Replay: a team that enters a chain in a known state skips to its end.

The skip is a guess that nothing else will touch the team's GPUs or links meanwhile. If something does, the
team goes back to the last boundary that all its members had passed and catches up operation by operation
before the intruder goes on. Nothing else has used those resources since, so going back disturbs nobody.
"""

from bisect import bisect_right
from typing import NamedTuple

import simpy

from clustersim.engine.clock import Wakeup
from clustersim.engine.code import Chain, Segment
from clustersim.engine.streams import Gpu, Machine, Process
from clustersim.engine.timeline import Course, Outcome, Replayed, Span

Clocks = tuple[int, ...]
Holdings = tuple[tuple[float, ...], ...]


class _Parked(NamedTuple):
    chain: Chain
    entry: int
    wakeup: Wakeup


class Team:
    """GPUs that their blocks' collectives couple, and the replay that they may be in."""

    def __init__(self, members: list[Gpu], quorum: int) -> None:
        self.members = members
        self.quorum = quorum  # with fewer parked than this, none of the team's transfers could have begun
        self.neighbours: list[Team] = []  # teams that use one of this team's links
        self.transfers_on_links = 0
        self.held_back = False
        self.parked: dict[Gpu, _Parked] = {}
        self._clock = members[0].clock
        self._index = 0  # where in their chains the parked members stand
        self._position = 0  # the same, counted in segments since the step began
        self._live_until = 0  # segments before this position are run operation by operation
        self._course: tuple[Course, int] | None = None  # with its origin
        self._round = 0  # tells a timer that its replay is over
        self._courses: dict[tuple[object, ...], Course] = {}
        self._outcomes: dict[tuple[object, ...], Outcome] = {}

    @property
    def holds_links(self) -> bool:
        return len(self.parked) >= self.quorum

    def join(self, gpu: Gpu, chain: Chain, index: int, position: int) -> Wakeup | None:
        """Park `gpu` before a segment. The event gives the segment to go on with; None means run this one."""
        if position < self._live_until:
            return None
        if not self._is_undisturbed(gpu, chain):
            self.interrupt()
            self._live_until = position + 1
            return None
        wakeup = Wakeup(self._clock)
        self.parked[gpu] = _Parked(chain, self._clock.now, wakeup)
        self._index, self._position = index, position
        if len(self.parked) == len(self.members):
            self._begin()
        else:
            # A member must not still be parked when it could have left the chain without the others.
            self._end_after(int(chain.work_left[index] / gpu.rank.speed) // 2, gathering=True)
        return wakeup

    def interrupt(self) -> None:
        """End the replay now, keeping the segments that every member has finished."""
        if not self.parked:
            return
        done = 0
        if self._course is None:
            for parked in self.parked.values():
                parked.wakeup.at(parked.entry, self._index)
        else:
            course, origin = self._course
            done = bisect_right(course.latest, self._clock.now - origin) - 1
            for member, gpu in enumerate(self.members):
                if done:
                    gpu.log.append(Replayed(course, done, member, origin))
                gpu.host = origin + course.hosts[done][member]
                self.parked[gpu].wakeup.at(origin + course.entries[done][member], self._index + done)
        finished = self._course is not None and done == len(self._course[0].outcomes)
        self._live_until = self._position + done + (not finished)
        self.parked, self._course = {}, None
        self._round += 1

    def forget(self) -> None:
        self._courses, self._outcomes = {}, {}

    def _is_undisturbed(self, gpu: Gpu, chain: Chain) -> bool:
        if self.held_back or gpu.pauses or gpu.transferring:
            return False
        if any(gpu.queues.get(stream) for stream in chain.streams):
            return False
        if len(self.parked) + 1 < self.quorum:
            return True
        return not self.transfers_on_links and not any(team.holds_links for team in self.neighbours)

    def _end_after(self, delay: int, gathering: bool = False) -> None:
        def end(timer: simpy.Event) -> None:
            if timer.value == self._round and gathering == (self._course is None):
                self.interrupt()

        simpy.Timeout(self._clock, delay, self._round).callbacks.append(end)

    def _begin(self) -> None:
        parked = [self.parked[gpu] for gpu in self.members]
        origin = min(each.entry for each in parked)
        chains = tuple(each.chain for each in parked)
        entries = tuple(each.entry - origin for each in parked)
        hosts = tuple(gpu.host - origin for gpu in self.members)
        held = tuple(tuple(gpu.held) for gpu in self.members)
        state = (chains, self._index, entries, hosts, held)
        if (course := self._courses.get(state)) is None:
            course = self._courses[state] = self._chart(chains, entries, hosts, held)
        self._course = course, origin
        # Once the first member leaves, the others could no longer be sent back with it.
        self._end_after(origin + min(course.entries[-1]) - self._clock.now)

    def _chart(self, chains: tuple[Chain, ...], entries: Clocks, hosts: Clocks, held: Holdings) -> Course:
        course = Course([entries], [hosts], [max(entries)], [])
        for segments in zip(*(chain.segments[self._index :] for chain in chains), strict=True):
            first = min(entries)
            offsets = tuple([entry - first for entry in entries])
            # A host that is a whole segment ahead delays nothing in it, however far ahead it is.
            leads = tuple(
                [min(e - h, s.host_ticks) for e, h, s in zip(entries, hosts, segments, strict=True)]
            )
            state = (segments, offsets, leads, held)
            if (outcome := self._outcomes.get(state)) is None:
                outcome = self._outcomes[state] = self._rehearse(segments, offsets, leads, held)
            entries = tuple([first + exit for exit in outcome.exits])
            hosts = tuple(
                [
                    first + after if segment.syncs else before + segment.host_ticks
                    for segment, before, after in zip(segments, hosts, outcome.hosts, strict=True)
                ]
            )
            course.entries.append(entries)
            course.hosts.append(hosts)
            course.latest.append(max(entries))
            course.outcomes.append(outcome)
        return course

    def _rehearse(
        self, segments: tuple[Segment, ...], offsets: Clocks, leads: Clocks, held: Holdings
    ) -> Outcome:
        """Run one segment operation by operation, on a machine of its own."""
        machine = Machine()
        spans: tuple[list[Span], ...] = tuple([] for _ in self.members)
        gpus = [Gpu(machine, gpu.index, gpu.rank, log) for gpu, log in zip(self.members, spans, strict=True)]
        exits = list(offsets)

        def perform(member: int, gpu: Gpu) -> Process:
            gpu.host = offsets[member] - leads[member]
            gpu.reserve(held[member])
            yield simpy.Timeout(machine.clock, offsets[member])
            yield from gpu.execute(segments[member])
            exits[member] = machine.clock.now

        for member, gpu in enumerate(gpus):
            machine.clock.process(perform(member, gpu))
        machine.run()
        return Outcome(tuple(exits), tuple(gpu.host for gpu in gpus), spans)
