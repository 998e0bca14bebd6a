"""What a rank's weights cost whatever the microbatch: the memory that they hold, and the ends of the step."""

from collections.abc import Sequence
from typing import NamedTuple

from clustersim.model.tape import Unit
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Steps, count_starts
from clustersim.plan.chunk import Chunk, build_chunks
from clustersim.plan.grid import Grid
from clustersim.plan.memory import Allocator, model_state
from clustersim.plan.program import ProgramBuilder, Setting
from clustersim.plan.schedules.entries import Schedule
from clustersim.plan.sharding import Buckets, Sharding, starts, wait_for
from clustersim.spec.job import Job


class Weights(NamedTuple):
    bytes: int  # with gradients and optimizer state
    opening: Steps  # before the first pass
    last_reduction: Steps  # which no pass can hide, if the last is through the first chunk
    closing: Steps  # after the last pass
    closing_rise: int
    collectives: list[Collective]


def weigh(job: Job, grid: Grid, stages: Sequence[int], units: Sequence[list[Unit]], shares: bool) -> Weights:
    """For a rank that holds `stages`. `shares` says that the first and last ranks both hold the embedding."""
    workload, ranks = job.workload, job.workload.parallel.pipeline
    chunks = build_chunks(workload, 0, stages, units)
    sharding = Sharding(workload, grid)

    # With no passes to run, a program is what comes before and after them.
    idle = Schedule(((),), synchronises=False)
    setting = Setting(job, grid, sharding, idle, {}, [], (0, ranks - 1) if shares else (), frozenset())
    zeroing, *finish = ProgramBuilder(setting, 0, chunks).build()
    closing = tuple(step for task in finish for step in task.steps)
    first_gather, last_reduction = _never_hidden(chunks, sharding)
    buckets = sharding.split(parameter for chunk in chunks.values() for parameter in chunk.parameters)
    return Weights(
        sum(tensor.bytes for tensor in model_state(sharding, list(chunks.values()))),
        zeroing.steps + first_gather,
        last_reduction,
        closing,
        Allocator().swing(closing)[0],
        [
            *count_starts([closing]),
            *(each for bucket in buckets for each in sharding.reduction(bucket)),
        ],
    )


def _never_hidden(chunks: dict[int, Chunk], sharding: Sharding) -> tuple[Steps, Steps]:
    """Overlap or not, the first bucket comes before the first pass, and goes back after the last."""
    data = sharding.data
    elements = sum(parameter.elements for chunk in chunks.values() for parameter in chunk.parameters)
    filled = Buckets(chunks[min(chunks)], sharding, elements).filled
    if not (buckets := [bucket for place, bucket in filled if place == 0]):
        return (), ()
    gather = sharding.gather(buckets[-1]) if data.overlap_param_gather and data.zero < 3 else ()
    reduced = buckets if data.overlap_grad_reduce and data.zero < 2 else []
    reduction = tuple(step for bucket in reduced for step in sharding.start_reduction(bucket))
    return starts(gather) + wait_for(gather), reduction
