"""Hand-made programs for the engine."""

from clustersim.engine import simpy_loop
from clustersim.engine.inputs import Processor, Rank
from clustersim.engine.record import TICKS_PER_SECOND
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Opaque
from clustersim.ops.steps import RankProgram, Task


def compute(seconds):
    return Opaque("compute-bound", seconds, 1.0, 0.0)


def stream_through_memory(seconds):
    return Opaque("memory-bound", seconds, 0.1, 1.0)


def collective(name, group="tp"):
    return Collective(name, "all_reduce", group, 1, stream=group)


def send(name, source, target):
    return Collective(
        name, "send_recv", "pp", 1, (source, target), stream=f"{source}>{target}", joins_stages=True
    )


def simulate(programs, transfers=None, speeds=None, issue=0.0, memoise=True):
    """Each program is a list of steps; `transfers` maps a collective to its transfer, or to a list."""
    processor = Processor(lambda kernel: kernel, lambda op: (issue, 0.0))
    ranks = []
    for number, steps in enumerate(programs):
        own = {
            key: transfer
            for key, each in (transfers or {}).items()
            for transfer in (each if isinstance(each, list) else [each])
            if number in transfer.members
        }
        program = RankProgram((Task("all", tuple(steps)),), {})
        ranks.append(Rank(number, program, processor, own, (speeds or {}).get(number, 1.0)))
    return simpy_loop.run(ranks, memoise=memoise).records


def ends(records):
    return [record.end / TICKS_PER_SECOND for record in records]


def seconds_in(record, state):
    return sum(span.end - span.start for span in record.spans() if span.state == state) / TICKS_PER_SECOND
