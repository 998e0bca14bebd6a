"""Hand-made programs for the engine. Each is run by both loops, which must agree."""

import pytest

from clustersim.engine import compiled_loop, simpy_loop
from clustersim.engine.inputs import Processor, Rank
from clustersim.engine.record import TICKS_PER_SECOND, DeadlockError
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
    try:
        records = simpy_loop.run(ranks, memoise=memoise).records
    except DeadlockError as error:
        with pytest.raises(DeadlockError) as compiled_error:
            compiled_loop.run(ranks)
        assert str(compiled_error.value) == str(error)
        raise
    for ours, theirs in zip(records, compiled_loop.run(ranks).records, strict=True):
        for state in ("compute", "exposed", "stage", "host", "meeting", "transfer"):
            assert seconds_in(theirs, state) == pytest.approx(seconds_in(ours, state), abs=1e-9), state
        assert theirs.end == pytest.approx(ours.end, rel=1e-9)
    return records


def ends(records):
    return [record.end / TICKS_PER_SECOND for record in records]


def seconds_in(record, state):
    return sum(span.end - span.start for span in record.spans() if span.state == state) / TICKS_PER_SECOND
