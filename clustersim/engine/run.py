"""Runs every rank's program through one step."""

from collections.abc import Callable, Sequence

import simpy

from clustersim.engine.clock import ticks
from clustersim.engine.code import Compiler, Segment
from clustersim.engine.inputs import Rank
from clustersim.engine.replay import Team
from clustersim.engine.streams import Gpu, Machine, Process
from clustersim.engine.teams import Teams
from clustersim.engine.timeline import Timeline

Progress = Callable[[int, int], object]  # called with how much is done, and of how much

_PROGRESS_REPORTS = 25


def run(
    ranks: Sequence[Rank],
    replay: bool = True,
    changes: Sequence[tuple[float, Sequence[Rank]]] = (),
    progress: Progress | None = None,
) -> list[Timeline]:
    """Each rank's timeline. Raises DeadlockError if the programs cannot finish.

    Each of `changes` is a time, and the same ranks with the speeds and transfers that they have from then on.
    """
    machine = Machine()
    timelines = [Timeline() for _ in ranks]
    gpus = [Gpu(machine, index, rank, timelines[index].log) for index, rank in enumerate(ranks)]
    compilers = {processor: Compiler(processor) for processor in {rank.processor for rank in ranks}}
    teams = Teams(machine, [ranks, *(later for _, later in changes)]).of_gpu if replay else {}
    for gpu, timeline in zip(gpus, timelines, strict=True):
        gpu.pauses.extend((ticks(start), ticks(end)) for start, end in gpu.rank.pauses)
        compiler, report = compilers[gpu.rank.processor], progress if gpu.index == 0 else None
        machine.clock.process(_compute(gpu, compiler, teams.get(gpu.index), timeline, report))
    machine.clock.process(_change(machine, list(dict.fromkeys(teams.values())), changes))
    machine.run()
    for team in teams.values():
        team.neighbours.clear()  # the last of the cycles
    return timelines


def _change(machine: Machine, teams: list[Team], changes: Sequence[tuple[float, Sequence[Rank]]]) -> Process:
    for seconds, ranks in changes:
        yield simpy.Timeout(machine.clock, ticks(seconds) - machine.clock.now)
        for team in teams:
            team.held_back = True
            team.interrupt()
        yield simpy.Timeout(machine.clock, 0)  # those sent back in time catch up first
        machine.change(ranks)
        for team in teams:
            team.held_back = False
            team.forget()


def _compute(
    gpu: Gpu, compiler: Compiler, team: Team | None, timeline: Timeline, progress: Progress | None
) -> Process:
    """A GPU's compute stream."""
    passed = 0  # segments of chains, which keeps a team's members in step
    for task in gpu.rank.program:
        for part in compiler.compile(task.steps):
            if isinstance(part, Segment):
                yield from gpu.execute(part)
                continue
            index, length = 0, len(part.segments)
            while index < length:
                if team is not None:
                    if gpu.waking:
                        yield simpy.Timeout(gpu.clock, 0)  # so that the SMs held are known before parking
                    if (wakeup := team.join(gpu, part, index, passed + index)) is not None:
                        index = yield wakeup
                        continue
                yield from gpu.execute(part.segments[index])
                index += 1
            passed += length
        timeline.task_ends.append(gpu.clock.now)
        if progress and len(timeline.task_ends) % (len(gpu.rank.program) // _PROGRESS_REPORTS + 1) == 0:
            progress(len(timeline.task_ends), len(gpu.rank.program))
