"""The reference loop, in which each stream of each GPU is a SimPy process. A rule is first written here."""

from collections.abc import Sequence
from functools import partial

import simpy

from clustersim.engine.inputs import Change, Progress, Rank
from clustersim.engine.record import Outcome, ticks
from clustersim.engine.simpy_loop.code import Compiler, Segment
from clustersim.engine.simpy_loop.log import Log, critical_path
from clustersim.engine.simpy_loop.memoisation import CoupledGroup, Memoiser
from clustersim.engine.simpy_loop.streams import Gpu, Machine, Process
from clustersim.spec.limits import require_memory

_WORK_AT_ONCE = 4000  # operations between two looks at progress and at the budget
_HEAD_START = 0.3  # of the budget, since the first passes are run in full before any can be memoised
_BYTES_PER_OPERATION = 200  # of its spans


class OverBudgetError(Exception):
    """The run is heading for more operations than it was allowed."""


class _Meter:
    """Counts the tasks that are done, and the operations that were run one by one for them."""

    def __init__(self, ranks: Sequence[Rank], budget: int | None, progress: Progress | None) -> None:
        self.tasks_done, self._tasks = 0, sum(len(rank.program.tasks) for rank in ranks)
        self._work, self._next_look, self._budget, self._progress = 0, _WORK_AT_ONCE, budget, progress
        if budget and self._tasks > budget:
            raise OverBudgetError

    def add(self, work: int) -> None:
        self._work += work
        if self._work < self._next_look:
            return
        self._next_look, done = self._work + _WORK_AT_ONCE, self.tasks_done / self._tasks
        if self._budget and self._work > self._budget * max(_HEAD_START, done):
            raise OverBudgetError
        needed = _BYTES_PER_OPERATION * self._work / max(done, 0.01)
        require_memory(needed, "SimPy's record of every operation", "use the compiled engine")
        if self._progress:
            self._progress(self.tasks_done, self._tasks)


def run(
    ranks: Sequence[Rank],
    changes: Sequence[Change] = (),
    memoise: bool = True,
    progress: Progress | None = None,
    budget: int | None = None,
) -> Outcome:
    """Raises DeadlockError if the programs cannot finish. `budget` counts operations."""
    meter = _Meter(ranks, budget, progress)
    machine = Machine(meter.add)
    logs = [Log() for _ in ranks]
    gpus = [Gpu(machine, index, rank, logs[index].log) for index, rank in enumerate(ranks)]
    compilers = {processor: Compiler(processor) for processor in {rank.processor for rank in ranks}}
    groups = Memoiser(machine, [ranks, *(change.ranks for change in changes)]).of_gpu if memoise else {}
    for gpu, log in zip(gpus, logs, strict=True):
        gpu.pauses.extend((ticks(start), ticks(end)) for start, end in gpu.rank.pauses)
        machine.clock.process(_compute(gpu, compilers[gpu.rank.processor], groups.get(gpu.index), log, meter))
    machine.clock.process(_change(machine, list(dict.fromkeys(groups.values())), changes))
    machine.run()
    for group in groups.values():
        group.neighbours.clear()  # a reference cycle, which would keep the finished run in memory
    return Outcome("simpy", logs, partial(critical_path, logs))


def _change(machine: Machine, groups: list[CoupledGroup], changes: Sequence[Change]) -> Process:
    for seconds, ranks in changes:
        yield simpy.Timeout(machine.clock, ticks(seconds) - machine.clock.now)
        for group in groups:
            group.held_back = True
            group.roll_back()
        yield simpy.Timeout(machine.clock, 0)  # those rolled back catch up first
        machine.change(ranks)
        for group in groups:
            group.held_back = False
            group.forget()


def _compute(gpu: Gpu, compiler: Compiler, group: CoupledGroup | None, log: Log, meter: _Meter) -> Process:
    """A GPU's compute stream."""
    passed = 0  # segments of chains, which keeps coupled GPUs in step
    for task in gpu.rank.program.tasks:
        for part in compiler.compile(task.steps):
            if isinstance(part, Segment):
                yield from gpu.execute(part)
                continue
            index, length = 0, len(part.segments)
            while index < length:
                if group is not None:
                    if gpu.waking:
                        yield simpy.Timeout(gpu.clock, 0)  # so that the SMs held are known before parking
                    if (wakeup := group.join(gpu, part, index, passed + index)) is not None:
                        index = yield wakeup
                        continue
                yield from gpu.execute(part.segments[index])
                index += 1
            passed += length
        log.ends.append(gpu.clock.now)
        meter.tasks_done += 1
        meter.add(1)
