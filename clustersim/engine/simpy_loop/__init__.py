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

_PROGRESS_REPORTS = 25


def run(
    ranks: Sequence[Rank],
    changes: Sequence[Change] = (),
    memoise: bool = True,
    progress: Progress | None = None,
) -> Outcome:
    """Raises DeadlockError if the programs cannot finish."""
    machine = Machine()
    logs = [Log() for _ in ranks]
    gpus = [Gpu(machine, index, rank, logs[index].log) for index, rank in enumerate(ranks)]
    compilers = {processor: Compiler(processor) for processor in {rank.processor for rank in ranks}}
    groups = Memoiser(machine, [ranks, *(change.ranks for change in changes)]).of_gpu if memoise else {}
    for gpu, log in zip(gpus, logs, strict=True):
        gpu.pauses.extend((ticks(start), ticks(end)) for start, end in gpu.rank.pauses)
        compiler, report = compilers[gpu.rank.processor], progress if gpu.index == 0 else None
        machine.clock.process(_compute(gpu, compiler, groups.get(gpu.index), log, report))
    machine.clock.process(_change(machine, list(dict.fromkeys(groups.values())), changes))
    machine.run()
    for group in groups.values():
        group.neighbours.clear()  # the last of the cycles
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


def _compute(
    gpu: Gpu, compiler: Compiler, group: CoupledGroup | None, log: Log, progress: Progress | None
) -> Process:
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
        if progress and len(log.ends) % (len(gpu.rank.program.tasks) // _PROGRESS_REPORTS + 1) == 0:
            progress(len(log.ends), len(gpu.rank.program.tasks))
