"""Hand-made programs for the engine. A kernel's `bytes` is its duration in seconds."""

from typing import NamedTuple

from clustersim.engine.inputs import Processor, Rank
from clustersim.engine.record import TICKS_PER_SECOND
from clustersim.engine.simpy_loop import run
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Task


class Cost(NamedTuple):
    seconds: float
    sms: float
    memory: float


def cost(kernel):
    return Cost(kernel.bytes, 0.1, 1.0) if kernel.name == "memory-bound" else Cost(kernel.bytes, 1.0, 0.0)


def compute(seconds):
    return Elementwise("compute-bound", seconds)


def stream_through_memory(seconds):
    return Elementwise("memory-bound", seconds)


def collective(name, group="tp"):
    return Collective(name, "all_reduce", group, 1)


def send(name, source, target):
    return Collective(name, "send_recv", "pp", 1, (source, target))


def simulate(programs, transfers=None, speeds=None, issue=0.0, replay=True):
    """Each program is a list of steps; `transfers` maps a collective to its transfer, or to a list."""
    processor = Processor(cost, lambda op: (issue, 0.0))
    ranks = []
    for number, steps in enumerate(programs):
        own = {
            key: transfer
            for key, each in (transfers or {}).items()
            for transfer in (each if isinstance(each, list) else [each])
            if number in transfer.members
        }
        ranks.append(
            Rank(number, (Task("all", tuple(steps)),), processor, own, (speeds or {}).get(number, 1.0))
        )
    return run(ranks, replay)


def ends(timelines):
    return [timeline.task_ends[-1] / TICKS_PER_SECOND for timeline in timelines]


def seconds_in(timeline, state):
    return sum(span.end - span.start for span in timeline.spans() if span.state == state) / TICKS_PER_SECOND
