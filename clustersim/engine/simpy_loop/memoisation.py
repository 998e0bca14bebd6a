"""Memoisation: coupled GPUs that enter a chain of segments in a known state skip to its end.

The skip is optimistic: it assumes that nothing else will touch those GPUs or their links meanwhile. If
something does, they roll back to the last boundary that all had passed, and catch up operation by operation
before the intruder goes on. Nothing else has used those resources since, so the rollback disturbs nobody.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import networkx as nx
import simpy

from clustersim.engine.inputs import Rank, Transfer
from clustersim.engine.record import Span
from clustersim.engine.simpy_loop.code import Chain, Segment
from clustersim.engine.simpy_loop.log import ChainTiming, Memoised, SegmentTiming
from clustersim.engine.simpy_loop.streams import Gpu, Machine, Process, links_of
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Block, RankProgram

Clocks = tuple[int, ...]
Holdings = tuple[tuple[float, ...], ...]


class Wakeup(simpy.Event):
    """An event that can be set for any time. A rollback sets it in the past."""

    def at(self, time: int, value: int) -> None:
        self._ok, self._value = True, value
        self.env.schedule(self, delay=time - self.env.now)


class _Parked(NamedTuple):
    chain: Chain
    entry: int
    wakeup: Wakeup


class CoupledGroup:
    """GPUs that their blocks' collectives couple, and the skip that they may be in."""

    def __init__(self, members: list[Gpu], quorum: int) -> None:
        self.members = members
        self.quorum = quorum  # with fewer parked than this, none of the group's transfers could have begun
        self.neighbours: list[CoupledGroup] = []  # groups that use one of this group's links
        self.transfers_on_links = 0
        self.held_back = False
        self.parked: dict[Gpu, _Parked] = {}
        self._clock, self._count = members[0].clock, members[0].machine.count
        self._index = 0  # where in their chains the parked members stand
        self._position = 0  # the same, counted in segments since the step began
        self._live_until = 0  # segments before this position are run operation by operation
        self._timing: tuple[ChainTiming, int] | None = None  # with its origin
        self._round = 0  # tells a timer that its skip is over
        self._chain_timings: dict[tuple[object, ...], ChainTiming] = {}
        self._segment_timings: dict[tuple[object, ...], SegmentTiming] = {}

    @property
    def holds_links(self) -> bool:
        return len(self.parked) >= self.quorum

    def join(self, gpu: Gpu, chain: Chain, index: int, position: int) -> Wakeup | None:
        """Park `gpu` before a segment. The event gives the segment to go on with; None means run this one."""
        if position < self._live_until:
            return None
        if not self._is_undisturbed(gpu, chain):
            self.roll_back()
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

    def roll_back(self) -> None:
        """End the skip now, keeping the segments that every member has finished."""
        if not self.parked:
            return
        done = 0
        if self._timing is None:
            for parked in self.parked.values():
                parked.wakeup.at(parked.entry, self._index)
        else:
            timing, origin = self._timing
            done = bisect_right(timing.latest, self._clock.now - origin) - 1
            for member, gpu in enumerate(self.members):
                if done:
                    gpu.log.append(Memoised(timing, done, member, origin))
                gpu.host = origin + timing.hosts[done][member]
                self.parked[gpu].wakeup.at(origin + timing.entries[done][member], self._index + done)
        finished = self._timing is not None and done == len(self._timing[0].segment_timings)
        self._live_until = self._position + done + (not finished)
        self.parked, self._timing = {}, None
        self._round += 1

    def forget(self) -> None:
        self._chain_timings, self._segment_timings = {}, {}

    def _is_undisturbed(self, gpu: Gpu, chain: Chain) -> bool:
        if self.held_back or gpu.pauses or gpu.transferring:
            return False
        if any(gpu.queues.get(stream) for stream in chain.streams):
            return False
        if len(self.parked) + 1 < self.quorum:
            return True
        return not self.transfers_on_links and not any(group.holds_links for group in self.neighbours)

    def _end_after(self, delay: int, gathering: bool = False) -> None:
        def end(timer: simpy.Event) -> None:
            if timer.value == self._round and gathering == (self._timing is None):
                self.roll_back()

        simpy.Timeout(self._clock, delay, self._round).callbacks.append(end)

    def _begin(self) -> None:
        parked = [self.parked[gpu] for gpu in self.members]
        origin = min(each.entry for each in parked)
        chains = tuple(each.chain for each in parked)
        entries = tuple(each.entry - origin for each in parked)
        hosts = tuple(gpu.host - origin for gpu in self.members)
        held = tuple(tuple(gpu.held) for gpu in self.members)
        state = (chains, self._index, entries, hosts, held)
        if (timing := self._chain_timings.get(state)) is None:
            timing = self._chain_timings[state] = self._time_chain(chains, entries, hosts, held)
        self._timing = timing, origin
        # Once the first member leaves, the others could no longer be rolled back with it.
        self._end_after(origin + min(timing.entries[-1]) - self._clock.now)

    def _time_chain(
        self, chains: tuple[Chain, ...], entries: Clocks, hosts: Clocks, held: Holdings
    ) -> ChainTiming:
        self._count((len(chains[0].segments) - self._index) * (2 + len(chains)) // 4)
        timing = ChainTiming([entries], [hosts], [max(entries)], [])
        for segments in zip(*(chain.segments[self._index :] for chain in chains), strict=True):
            first = min(entries)
            offsets = tuple([entry - first for entry in entries])
            # A host that is a whole segment ahead delays nothing in it, however far ahead it is.
            leads = tuple(
                [min(e - h, s.host_ticks) for e, h, s in zip(entries, hosts, segments, strict=True)]
            )
            state = (segments, offsets, leads, held)
            if (known := self._segment_timings.get(state)) is None:
                known = self._segment_timings[state] = self._time_segment(segments, offsets, leads, held)
            entries = tuple([first + exit for exit in known.exits])
            hosts = tuple(
                [
                    first + after if segment.syncs else before + segment.host_ticks
                    for segment, before, after in zip(segments, hosts, known.hosts, strict=True)
                ]
            )
            timing.entries.append(entries)
            timing.hosts.append(hosts)
            timing.latest.append(max(entries))
            timing.segment_timings.append(known)
        return timing

    def _time_segment(
        self, segments: tuple[Segment, ...], offsets: Clocks, leads: Clocks, held: Holdings
    ) -> SegmentTiming:
        """Run one segment operation by operation, on a machine of its own."""
        machine = Machine(self._count)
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
        return SegmentTiming(tuple(exits), tuple(gpu.host for gpu in gpus), spans)


class Memoiser:
    """Finds the coupled groups, and tells them when a transfer intrudes."""

    def __init__(self, machine: Machine, intervals: Sequence[Sequence[Rank]]) -> None:
        """`intervals` has the ranks before the first change of speeds or routes, and after each."""
        self.of_gpu: dict[int, CoupledGroup] = {}
        self._machine = machine
        self._on_link: dict[int, list[CoupledGroup]] = defaultdict(list)
        self._on_links_of: dict[Transfer, list[CoupledGroup]] = {}

        programs = {gpu.rank.program for gpu in machine.gpus.values()}
        in_blocks = {program: _block_collectives(program) for program in programs}
        transfers = {
            index: [
                ranks[index].transfers[each] for ranks in intervals for each in in_blocks[gpu.rank.program]
            ]
            for index, gpu in machine.gpus.items()
        }
        coupled: nx.Graph[int] = nx.empty_graph(machine.gpus)
        for members in {transfer.members for own in transfers.values() for transfer in own}:
            nx.add_star(coupled, members)
        for indices in nx.connected_components(coupled):
            self._form(sorted(indices), {transfer for index in indices for transfer in transfers[index]})
        for groups in {tuple(groups) for groups in self._on_link.values() if len(groups) > 1}:
            for group in groups:
                group.neighbours += [
                    other for other in groups if other is not group and other not in group.neighbours
                ]
        machine.on_start, machine.on_end = self._on_start, self._on_end

    def _form(self, indices: list[int], transfers: set[Transfer]) -> None:
        groups_on_link: dict[int, set[frozenset[int]]] = defaultdict(set)
        for transfer in transfers:
            members = frozenset(transfer.members)
            for link, _ in links_of(transfer):
                groups_on_link[link].add(members)
        # Segments are memoised one after another. That holds only if two transfers from different segments
        # cannot be on one link at once, which a member in common guarantees.
        if any(a.isdisjoint(b) for groups in groups_on_link.values() for a, b in combinations(groups, 2)):
            return
        quorum = min((len(transfer.members) for transfer in transfers), default=1)
        group = CoupledGroup([self._machine.gpus[index] for index in indices], quorum)
        self.of_gpu.update(dict.fromkeys(indices, group))
        for link in groups_on_link:
            self._on_link[link].append(group)

    def _on_start(self, transfer: Transfer) -> bool:
        if transfer not in self._on_links_of:
            groups = (group for link, _ in links_of(transfer) for group in self._on_link.get(link, ()))
            self._on_links_of[transfer] = list(dict.fromkeys(groups))
        disturbed = []
        for group in self._on_links_of[transfer]:
            group.transfers_on_links += 1
            if group.holds_links:
                disturbed.append(group)
        for member in transfer.members:
            if (own := self.of_gpu.get(member)) and self._machine.gpus[member] in own.parked:
                disturbed.append(own)
        for group in disturbed:
            group.roll_back()
        return bool(disturbed)

    def _on_end(self, transfer: Transfer) -> None:
        for group in self._on_links_of[transfer]:
            group.transfers_on_links -= 1


def _block_collectives(program: RankProgram) -> set[Collective]:
    distinct = {id(task.steps): task.steps for task in program.tasks}
    blocks = {step for steps in distinct.values() for step in steps if isinstance(step, Block)}
    return {collective for block in blocks for collective in block.starts}
