"""Data-parallel collectives that interleaved 1F1B launches itself.

Rank r runs r steps behind rank 0 going forward, and r steps ahead of it going backward. Shifting each launch
by r steps starts it on all ranks at once, so that it slows them together and not one after another.
"""

from clustersim.plan.schedules.entries import Entry, GatherParameters, ReduceGradients
from clustersim.plan.schedules.interleaved import InterleavedRank
from clustersim.spec.actions import Action, Overlapped


def add_gathers(entries: list[Entry], passes: InterleavedRank, rank: int) -> list[Entry]:
    """Two chunks are gathered at the start, and each later one as the chunk before it begins."""
    forwards = passes.forwards
    starts = [step for step, action in enumerate(forwards) if action.microbatch == 0]
    stages = [forwards[step].stage for step in starts]
    due = {forwards[step - rank]: stage for step, stage in zip(starts[1:-1], stages[2:], strict=True)}
    result: list[Entry] = [GatherParameters(stage) for stage in stages[:2]]
    for entry in entries:
        action = entry.forward if isinstance(entry, Overlapped) else entry
        if isinstance(action, Action) and action in due:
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
        action = entry.backward if isinstance(entry, Overlapped) else entry
        if isinstance(action, Action) and action in due:
            result.append(ReduceGradients(due[action]))
    return result + [ReduceGradients(stage) for step, stage in lasts if step >= len(backwards)]
