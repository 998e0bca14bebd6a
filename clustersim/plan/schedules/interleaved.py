"""Megatron's interleaved 1F1B (arXiv:2104.04473), in which chunk j of rank r is stage j * ranks + r.

It launches the data-parallel collectives itself. Rank r runs r steps behind rank 0 going forward, and r steps
ahead of it going backward. Shifting each launch by r steps starts it on all ranks at once, so that it slows
them together and not one after another.
"""

from dataclasses import dataclass

from clustersim.plan.schedules.entries import Entry, GatherParameters, ReduceGradients
from clustersim.plan.schedules.orders import wrong_microbatch_count
from clustersim.spec.actions import Action, PassKind, parts
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job


@dataclass(frozen=True)
class Interleaving:
    """Microbatches go through a rank's chunks a group at a time. The last group may be short."""

    ranks: int
    chunks: int
    microbatches: int
    group_size: int

    def passes(self, rank: int, kind: PassKind) -> list[Action]:
        """All of a rank's passes of one kind, in the order that it runs them."""
        stages = range(rank, self.ranks * self.chunks, self.ranks)
        return [
            Action(stage, kind, microbatch)
            for first in range(0, self.microbatches, self.group_size)
            for stage in (stages if kind == "F" else reversed(stages))
            for microbatch in range(first, min(first + self.group_size, self.microbatches))
        ]

    @property
    def before_last_chunk(self) -> int:
        """Forwards that a rank runs before its last chunk's first."""
        return (self.chunks - 1) * self.group_size


@dataclass(frozen=True)
class InterleavedRank:
    """One rank's passes, kept apart by direction because its communication is timed by their positions."""

    forwards: list[Action]
    backwards: list[Action]
    warmup: int
    combined: bool


def interleaved_ranks(job: Job) -> list[InterleavedRank]:
    ranks, combined = job.workload.parallel.pipeline, job.workload.overlap.experts
    shape = Interleaving(ranks, len(job.stages) // ranks, job.microbatches, group_size(job))

    def plan(rank: int) -> InterleavedRank:
        forwards = shape.passes(rank, "F")
        # A backward cannot be merged with its own forward, so combining keeps one more forward in hand.
        warmup = 2 * (ranks - rank - 1) + shape.before_last_chunk + combined
        return InterleavedRank(forwards, shape.passes(rank, "B"), min(warmup, len(forwards)), combined)

    return [plan(rank) for rank in range(ranks)]


def legal_group_sizes(ranks: int, microbatches: int) -> list[int]:
    """Megatron's rule: every group, the last included, has a microbatch for each rank."""
    return [n for n in range(ranks, microbatches + 1) if not 0 < microbatches % n < ranks]


def group_size(job: Job) -> int:
    ranks, microbatches = job.workload.parallel.pipeline, job.microbatches
    chosen = job.workload.pipeline.group_size
    size = chosen or ranks
    legal = legal_group_sizes(ranks, microbatches)
    if size in legal:
        return size
    if not legal:
        rule = f"interleaving needs at least one for each of the {ranks} pipeline ranks"
        raise wrong_microbatch_count(job, rule, max(size, ranks))
    if chosen is None:
        rule = (
            f"interleaving needs a multiple of the {ranks} pipeline ranks, or pipeline.group_size {legal[0]}"
        )
        below = microbatches // ranks * ranks
        raise wrong_microbatch_count(job, rule, below, below + ranks)
    rule = (
        f"leaves a last group of {microbatches % size} of the {microbatches} microbatches, fewer than the "
        f"{ranks} pipeline ranks"
        if ranks <= size <= microbatches
        else f"must be from the {ranks} pipeline ranks to the {microbatches} microbatches"
    )
    nearest = min(legal, key=lambda n: abs(n - size))
    raise InputError("pipeline.group_size", f"{size} {rule}; try {nearest}")


def add_gathers(entries: list[Entry], passes: InterleavedRank, rank: int) -> list[Entry]:
    """Two chunks are gathered at the start, and each later one as the chunk before it begins."""
    forwards = passes.forwards
    starts = [step for step, action in enumerate(forwards) if action.microbatch == 0]
    stages = [forwards[step].stage for step in starts]
    due = {forwards[step - rank]: stage for step, stage in zip(starts[1:-1], stages[2:], strict=True)}
    result: list[Entry] = [GatherParameters(stage) for stage in stages[:2]]
    for entry in entries:
        if isinstance(entry, tuple) and (action := parts(entry)[0]) in due:
            result.append(GatherParameters(due[action]))
        result.append(entry)
    return result


def add_reductions(entries: list[Entry], passes: InterleavedRank, rank: int) -> list[Entry]:
    """A chunk is reduced `rank` backwards after its last one, or at the end if fewer are left."""
    backwards = passes.backwards
    last = backwards[-1].microbatch
    lasts = [
        (step + rank, action.stage) for step, action in enumerate(backwards) if action.microbatch == last
    ]
    due = {backwards[step]: stage for step, stage in lasts if step < len(backwards)}
    result: list[Entry] = []
    for entry in entries:
        result.append(entry)
        if isinstance(entry, tuple) and (action := parts(entry)[-1]) in due:
            result.append(ReduceGradients(due[action]))
    return result + [ReduceGradients(stage) for step, stage in lasts if step >= len(backwards)]
