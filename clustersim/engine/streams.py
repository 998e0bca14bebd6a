"""A GPU's compute and communication streams, each a SimPy process, and the rendezvous between GPUs."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import simpy

from clustersim.engine.clock import Clock, ticks
from clustersim.engine.code import Launch, Run, Segment
from clustersim.engine.inputs import Rank, Transfer
from clustersim.engine.sharing import Activity, Resource
from clustersim.engine.timeline import Span
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Wait

Process = Generator[simpy.Event, Any, None]

_WAITS_SHOWN = 8
_LAUNCH_QUEUE = 1024  # operations that CUDA lets a host issue ahead of its GPU


class DeadlockError(Exception):
    """The programs cannot finish. The message says who waits for what."""


class Ticket:
    """One start of a collective on one GPU."""

    __slots__ = ("collective", "done", "end", "start")

    def __init__(self, collective: Collective) -> None:
        self.collective = collective
        self.start = 0
        self.end: int | None = None
        self.done: simpy.Event | None = None  # made only if the compute stream has to wait


class Meeting:
    """Where a transfer's members gather. Streams run in order, so it serves one instance at a time."""

    def __init__(self, machine: "Machine", collective: Collective, transfer: Transfer) -> None:
        self.collective = collective
        self.members = [machine.gpus[member] for member in transfer.members]
        self.under_way = False
        self.activity: Activity | None = None
        self.price(machine, transfer)
        self.arrivals: list[tuple[int, int]] = []  # time, and minus the GPU's index: ties blame the first
        self.done = simpy.Event(machine.clock)

    def price(self, machine: "Machine", transfer: Transfer) -> None:
        self.transfer, self.work = transfer, ticks(transfer.seconds)
        self.loads = [(machine.links[link], share) for link, share in transfer.links]
        self.loads += [(gpu.memory, transfer.memory) for gpu in self.members if transfer.memory]


def _undisturbed(_: Transfer) -> bool:
    return False


class Machine:
    """GPUs and links on one clock."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.gpus: dict[int, Gpu] = {}
        self.links: dict[int, Resource] = defaultdict(Resource)
        self.meetings: dict[Transfer, Meeting] = {}
        # Replay listens here. It answers True if it had to take something back before the transfer can start.
        self.on_start: Callable[[Transfer], bool] = _undisturbed
        self.on_end: Callable[[Transfer], object] = _undisturbed

    def run(self) -> None:
        """Run until nothing more can happen, which must be because every transfer is done."""
        self.clock.run()
        stuck = [
            (gpu, queue[0].collective) for gpu in self.gpus.values() for queue in gpu.queues.values() if queue
        ]
        if stuck:
            lines = [self._describe_wait(gpu, collective) for gpu, collective in stuck[:_WAITS_SHOWN]]
            more = [f"and {len(stuck) - len(lines)} more"] * (len(stuck) > len(lines))
            raise DeadlockError("\n  ".join(["the step cannot finish:", *lines, *more]))
        # With no cycles left, a finished step is freed at once, and the collector need not search it.
        for gpu in self.gpus.values():
            gpu.close_streams()
        self.gpus, self.meetings = {}, {}
        self.on_start, self.on_end = _undisturbed, _undisturbed

    def change(self, ranks: Sequence[Rank]) -> None:
        """From now on, GPUs and transfers have these speeds and routes. Work under way keeps its progress."""
        for gpu in self.gpus.values():
            gpu.change(ranks[gpu.index])
        meetings, self.meetings = self.meetings.values(), {}
        for meeting in meetings:
            before, work = meeting.transfer, meeting.work
            meeting.price(self, meeting.members[0].rank.transfers[meeting.collective])
            self.meetings[meeting.transfer] = meeting
            if meeting.under_way:
                self.on_end(before)
                self.on_start(meeting.transfer)
            if meeting.activity is not None and work:
                meeting.activity.reprice(meeting.work / work, meeting.loads)

    def _describe_wait(self, gpu: "Gpu", collective: Collective) -> str:
        meeting = self.meetings[gpu.rank.transfers[collective]]
        present = {-index for _, index in meeting.arrivals}
        absent = [str(member.rank.number) for member in meeting.members if member.index not in present]
        return (
            f"rank {gpu.rank.number} waits for rank {', '.join(absent[:_WAITS_SHOWN])} to join "
            f"{collective.kind} '{collective.name}' on stream '{collective.stream}'"
        )


class Gpu:
    def __init__(self, machine: Machine, index: int, rank: Rank, log: list[Any]) -> None:
        self.machine, self.clock, self.index, self.rank, self.log = machine, machine.clock, index, rank, log
        machine.gpus[index] = self
        self.host = 0  # when the host is done with what has been issued so far
        self.memory = Resource()
        self.held: list[float] = []  # the SMs of each launched communication kernel
        self.free_sms = 1.0
        self.transferring = 0
        self.waking = 0  # streams that have been handed work and have not yet taken it up
        self.queues: dict[str, deque[Ticket]] = {}
        self.pauses: deque[tuple[int, int]] = deque()  # those that have not yet held the host up
        self._run_in_pause = 0
        self._asleep: dict[str, simpy.Event] = {}
        self._unawaited: dict[Collective, deque[Ticket]] = defaultdict(deque)
        self._kernel: tuple[Activity, float] | None = None  # with the share of SMs that it wants

    def execute(self, segment: Segment) -> Process:
        """The compute stream's work: run kernels, hand collectives to their streams, and wait for them."""
        clock, log = self.clock, self.log
        for instruction in segment.instructions:
            if isinstance(instruction, (Run, Launch)):
                self.host += instruction.host_before
                if self.pauses:
                    self._heed_pause()
                if self.host > (now := clock.now):
                    log.append(Span("host", None, now, self.host))
                    yield simpy.Timeout(clock, self.host - now)
            if isinstance(instruction, Run):
                self.host += instruction.host_after
                start, sms = clock.now, instruction.sms
                loads = ((self.memory, instruction.memory),)
                activity = Activity(clock, instruction.ticks / self.rank.speed, loads, self._limit(sms))
                self._kernel = activity, sms
                yield activity.done
                self._kernel = None
                log.append(Span("compute", instruction.kernel, start, clock.now))
            elif isinstance(instruction, Launch):
                self._enqueue(instruction.collective, instruction.stream)
            elif isinstance(instruction, Wait):
                yield from self._wait([self._unawaited[each].popleft() for each in instruction.collectives])
            else:
                if instruction.device:
                    yield from self._wait([ticket for queue in self.queues.values() for ticket in queue])
                self.host = max(self.host, clock.now)

    def change(self, rank: Rank) -> None:
        before, self.rank = self.rank, rank
        if self._kernel is not None and rank.speed != before.speed:
            activity, _ = self._kernel
            activity.reprice(before.speed / rank.speed, activity.loads)

    def close_streams(self) -> None:
        for alarm in self._asleep.values():
            alarm.callbacks.clear()

    def _heed_pause(self) -> None:
        """A paused host stops its GPU only once what it had issued has run: a queue's worth at most."""
        start, end = self.pauses[0]
        self._run_in_pause += self.clock.now >= start
        if self.host >= start or self._run_in_pause > _LAUNCH_QUEUE:
            self.host, self._run_in_pause = max(self.host, end), 0
            self.pauses.popleft()

    def reserve(self, held: Iterable[float]) -> None:
        """Set the SMs that communication holds; the running kernel gets the rest."""
        self.held = sorted(held)
        self.free_sms = 1 - min(sum(self.held), self.rank.processor.most_reserved)
        if self._kernel is not None:
            activity, sms = self._kernel
            activity.set_limit(self._limit(sms))

    def _limit(self, sms: float) -> float:
        return self.free_sms / sms if sms > self.free_sms else 1.0

    def _enqueue(self, collective: Collective, stream: str) -> None:
        ticket = Ticket(collective)
        self._unawaited[collective].append(ticket)
        if stream not in self.queues:
            self.queues[stream] = deque()
            self.waking += 1
            self.clock.process(self._communicate(stream))
        elif stream in self._asleep:
            self.waking += 1
            self._asleep.pop(stream).succeed()
        self.queues[stream].append(ticket)

    def _wait(self, tickets: list[Ticket]) -> Process:
        cursor = self.clock.now
        for ticket in tickets:
            if ticket.end is None:
                ticket.done = simpy.Event(self.clock)
                yield ticket.done
        holds = [(t.start if t.collective.joins_stages else 0, t.end or 0, i) for i, t in enumerate(tickets)]
        for start, end, position in sorted(holds):
            collective = tickets[position].collective
            if start > cursor:
                self.log.append(Span("stage", collective, cursor, start))
                cursor = start
            if end > cursor:
                self.log.append(Span("exposed", collective, cursor, end))
                cursor = end

    def _communicate(self, stream: str) -> Process:
        """A communication stream: meet the other members of each collective in turn, and transfer."""
        clock, machine, queue = self.clock, self.machine, self.queues[stream]
        while True:
            self.waking -= 1
            while queue:
                ticket, launched = queue[0], clock.now
                transfer = self.rank.transfers[ticket.collective]
                if (meeting := machine.meetings.get(transfer)) is None:
                    meeting = machine.meetings[transfer] = Meeting(machine, ticket.collective, transfer)
                self.reserve([*self.held, transfer.sms])
                meeting.arrivals.append((launched, -self.index))
                if len(meeting.arrivals) < len(meeting.members):
                    ticket.start, late = yield meeting.done
                else:
                    ticket.start, late = launched, -max(meeting.arrivals)[1]
                    yield from self._lead(meeting, (launched, late))

                if ticket.start > launched:
                    self.log.append(Span("meeting", ticket.collective, launched, ticket.start, late))
                self.log.append(Span("transfer", ticket.collective, ticket.start, clock.now))
                self.held.remove(transfer.sms)
                self.reserve(self.held)
                self.transferring -= 1
                ticket.end = clock.now
                queue.popleft()
                if ticket.done is not None:
                    ticket.done.succeed()
            self._asleep[stream] = simpy.Event(clock)
            yield self._asleep[stream]

    def _lead(self, meeting: Meeting, news: tuple[int, int]) -> Process:
        """The last member to arrive runs the transfer for all."""
        for member in meeting.members:
            member.transferring += 1
        meeting.under_way = True
        if self.machine.on_start(meeting.transfer):
            yield simpy.Timeout(self.clock, 0)  # those sent back in time catch up first
        meeting.activity = Activity(self.clock, meeting.work, meeting.loads)
        yield meeting.activity.done
        meeting.activity, meeting.under_way = None, False
        self.machine.on_end(meeting.transfer)
        meeting.arrivals = []
        if len(meeting.members) > 1:
            meeting.done.succeed(news)
            meeting.done = simpy.Event(self.clock)
