"""A GPU's compute and communication streams, each a SimPy process, and the rendezvous between GPUs."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np
import simpy

from clustersim.engine.inputs import LAUNCH_QUEUE, Rank, Transfer
from clustersim.engine.record import DeadlockError, Span, ticks
from clustersim.engine.simpy_loop.code import KernelCall, Launch, Segment
from clustersim.engine.simpy_loop.sharing import Activity, Clock, Resource
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Wait

Process = Generator[simpy.Event, Any, None]


_LOADS_PER_OPERATION = 4  # that take as long to share as an operation takes to run


class Handle:
    """One start of a collective on one GPU."""

    __slots__ = ("collective", "done", "end", "start")

    def __init__(self, collective: Collective) -> None:
        self.collective = collective
        self.start = 0
        self.end: int | None = None
        self.done: simpy.Event | None = None  # made only if the compute stream has to wait


class Rendezvous:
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
        self.loads = [(machine.links[link], load * transfer.scale) for link, load in links_of(transfer)]
        self.loads += [(gpu.memory, transfer.memory) for gpu in self.members if transfer.memory]


def links_of(transfer: Transfer) -> list[tuple[int, float]]:
    return [(int(link), load) for link, load in np.asarray(transfer.links).tolist()]


def _undisturbed(_: Transfer) -> bool:
    return False


class Machine:
    """GPUs and links on one clock."""

    def __init__(self, count: Callable[[int], object]) -> None:
        """`count` is told of the operations that are run."""
        self.clock, self.count = Clock(), count
        self.gpus: dict[int, Gpu] = {}
        self.links: dict[int, Resource] = defaultdict(Resource)
        self.all_rendezvous: dict[Transfer, Rendezvous] = {}
        # Memoisation listens here. It answers True if it had to roll back before the transfer can start.
        self.on_start: Callable[[Transfer], bool] = _undisturbed
        self.on_end: Callable[[Transfer], object] = _undisturbed

    def run(self) -> None:
        """Run until nothing more can happen, which must be because every transfer is done."""
        self.clock.run()
        stuck = [
            (gpu, queue[0].collective) for gpu in self.gpus.values() for queue in gpu.queues.values() if queue
        ]
        if stuck:
            raise DeadlockError.of([(gpu.rank.number, each, self._absent(gpu, each)) for gpu, each in stuck])
        # With no cycles left, a finished step is freed at once, and the collector need not search it.
        for gpu in self.gpus.values():
            gpu.close_streams()
        self.gpus, self.all_rendezvous = {}, {}
        self.on_start, self.on_end = _undisturbed, _undisturbed

    def change(self, ranks: Sequence[Rank]) -> None:
        """From now on, GPUs and transfers have these speeds and routes. Work under way keeps its progress."""
        for gpu in self.gpus.values():
            gpu.change(ranks[gpu.index])
        all_rendezvous, self.all_rendezvous = self.all_rendezvous.values(), {}
        for rendezvous in all_rendezvous:
            before, work = rendezvous.transfer, rendezvous.work
            rendezvous.price(self, rendezvous.members[0].rank.transfers[rendezvous.collective])
            self.all_rendezvous[rendezvous.transfer] = rendezvous
            if rendezvous.under_way:
                self.on_end(before)
                self.on_start(rendezvous.transfer)
            if rendezvous.activity is not None and work:
                rendezvous.activity.reprice(rendezvous.work / work, rendezvous.loads)

    def _absent(self, gpu: "Gpu", collective: Collective) -> list[int]:
        rendezvous = self.all_rendezvous[gpu.rank.transfers[collective]]
        present = {-index for _, index in rendezvous.arrivals}
        return [member.rank.number for member in rendezvous.members if member.index not in present]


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
        self.queues: dict[str, deque[Handle]] = {}
        self.pauses: deque[tuple[int, int]] = deque()  # those that have not yet held the host up
        self._run_in_pause = 0
        self._asleep: dict[str, simpy.Event] = {}
        self._unawaited: dict[Collective, deque[Handle]] = defaultdict(deque)
        self._kernel: tuple[Activity, float] | None = None  # with the share of SMs that it wants

    def execute(self, segment: Segment) -> Process:
        """The compute stream's work: run kernels, hand collectives to their streams, and wait for them."""
        clock, log = self.clock, self.log
        self.machine.count(len(segment.instructions))
        for instruction in segment.instructions:
            if isinstance(instruction, (KernelCall, Launch)):
                self.host += instruction.host_before
                if self.pauses:
                    self._heed_pause()
                if self.host > (now := clock.now):
                    log.append(Span("host", None, now, self.host))
                    yield simpy.Timeout(clock, self.host - now)
            if isinstance(instruction, KernelCall):
                self.host += instruction.host_after
                start, sms = clock.now, instruction.sms
                loads = ((self.memory, instruction.memory),) if instruction.memory else ()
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
                    yield from self._wait([handle for queue in self.queues.values() for handle in queue])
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
        if self.host >= start or self._run_in_pause > LAUNCH_QUEUE:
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
        handle = Handle(collective)
        self._unawaited[collective].append(handle)
        if stream not in self.queues:
            self.queues[stream] = deque()
            self.waking += 1
            self.clock.process(self._communicate(stream))
        elif stream in self._asleep:
            self.waking += 1
            self._asleep.pop(stream).succeed()
        self.queues[stream].append(handle)

    def _wait(self, handles: list[Handle]) -> Process:
        cursor = self.clock.now
        for handle in handles:
            if handle.end is None:
                handle.done = simpy.Event(self.clock)
                yield handle.done
        holds = [(t.start if t.collective.joins_stages else 0, t.end or 0, i) for i, t in enumerate(handles)]
        for start, end, position in sorted(holds):
            collective = handles[position].collective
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
                handle, launched = queue[0], clock.now
                transfer = self.rank.transfers[handle.collective]
                if (rendezvous := machine.all_rendezvous.get(transfer)) is None:
                    rendezvous = machine.all_rendezvous[transfer] = Rendezvous(
                        machine, handle.collective, transfer
                    )
                self.reserve([*self.held, transfer.sms])
                rendezvous.arrivals.append((launched, -self.index))
                if len(rendezvous.arrivals) < len(rendezvous.members):
                    handle.start, late = yield rendezvous.done
                else:
                    handle.start, late = launched, -max(rendezvous.arrivals)[1]
                    yield from self._lead(rendezvous, (launched, late))

                if handle.start > launched:
                    self.log.append(Span("meeting", handle.collective, launched, handle.start, late))
                self.log.append(Span("transfer", handle.collective, handle.start, clock.now))
                self.held.remove(transfer.sms)
                self.reserve(self.held)
                self.transferring -= 1
                handle.end = clock.now
                queue.popleft()
                if handle.done is not None:
                    handle.done.succeed()
            self._asleep[stream] = simpy.Event(clock)
            yield self._asleep[stream]

    def _lead(self, rendezvous: Rendezvous, news: tuple[int, int]) -> Process:
        """The last member to arrive runs the transfer for all."""
        for member in rendezvous.members:
            member.transferring += 1
        rendezvous.under_way = True
        self.machine.count(len(rendezvous.loads) // _LOADS_PER_OPERATION)
        if self.machine.on_start(rendezvous.transfer):
            yield simpy.Timeout(self.clock, 0)  # those rolled back catch up first
        rendezvous.activity = Activity(self.clock, rendezvous.work, rendezvous.loads)
        yield rendezvous.activity.done
        rendezvous.activity, rendezvous.under_way = None, False
        self.machine.on_end(rendezvous.transfer)
        rendezvous.arrivals = []
        if len(rendezvous.members) > 1:
            rendezvous.done.succeed(news)
            rendezvous.done = simpy.Event(self.clock)
