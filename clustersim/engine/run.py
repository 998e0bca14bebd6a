"""Runs every rank's program through one step."""

from collections.abc import Sequence

import simpy

from clustersim.engine.code import Compiler, Segment
from clustersim.engine.inputs import Rank
from clustersim.engine.replay import Team
from clustersim.engine.streams import Gpu, Machine, Process
from clustersim.engine.teams import Teams
from clustersim.engine.timeline import Timeline


def run(ranks: Sequence[Rank], replay: bool = True) -> list[Timeline]:
    """Each rank's timeline. Raises DeadlockError if the programs cannot finish."""
    machine = Machine()
    timelines = [Timeline() for _ in ranks]
    gpus = [Gpu(machine, index, rank, timelines[index].log) for index, rank in enumerate(ranks)]
    compilers = {processor: Compiler(processor) for processor in {rank.processor for rank in ranks}}
    teams = Teams(machine).of_gpu if replay else {}
    for gpu, timeline in zip(gpus, timelines, strict=True):
        machine.clock.process(_compute(gpu, compilers[gpu.rank.processor], teams.get(gpu.index), timeline))
    machine.run()
    return timelines


def _compute(gpu: Gpu, compiler: Compiler, team: Team | None, timeline: Timeline) -> Process:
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
