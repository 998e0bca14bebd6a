"""A rank's death within a step, and the job's recovery. Times count from the death unless noted."""

from dataclasses import dataclass, field
from typing import Any

from clustersim.ops.collectives import Collective
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline, figures_of


@dataclass(frozen=True)
class Phase:
    name: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Survivor:
    """When its compute stream stopped for good, and in which collective. None if the time-out came first."""

    rank: int
    stage: int
    relation: str  # to the dead rank: "pipeline", "tensor" or "data" peer, or empty
    blocked_s: float | None
    waits_in: str | None


@dataclass(frozen=True)
class Internals:
    """For clustersim's own reports. It may change in any release."""

    halted: Timeline  # the failed step, in which the dead rank stands still until `halt_ends_s`
    halt_ends_s: float  # from the start of the step; nothing after it happens in the job
    load: Timeline | None  # the phase "load", unless its time was given


@dataclass(frozen=True)
class Failure:
    """`to_dict` gives what `clustersim run --fail --json` prints. `write_trace`, `plot_result` and
    `write_report` take it."""

    rank: int
    died_at_s: float  # from the start of the step
    detected_s: float
    resumed_s: float
    caught_up_s: float  # the job is back at the point where the rank died
    lost_steps: int  # whole ones, since the last checkpoint
    lost_work_s: float  # those, and the failed step up to the death
    checkpoint_every_s: float
    checkpoint_bytes: int
    phases: tuple[Phase, ...]  # which tile the time until `caught_up_s`
    peers: tuple[Survivor, ...]  # in the order of their stages
    assumptions: tuple[str, ...]
    result: Result = field(repr=False)  # the step without the death
    internals: Internals = field(repr=False, compare=False)

    def survivor(self, rank: int) -> Survivor:
        """Where any rank stopped, whether it is among `peers` or not."""
        return find_survivor(self.internals, rank, self.died_at_s, self.detected_s)

    def figures(self) -> dict[str, Any]:
        return figures_of(self)

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | {"failure": self.figures()}


def find_survivor(
    run: Internals, rank: int, died_at_s: float, detected_s: float, relation: str = ""
) -> Survivor:
    """The wait that only the dead rank's return would end is the one that it blocks in."""
    own = run.halted.rank(rank)
    last = next(
        each
        for each in own.intervals()
        if each.state not in ("meeting", "transfer") and each.end_s >= run.halt_ends_s
    )
    blocked = max(last.start_s - died_at_s, 0.0)
    if blocked > detected_s:
        return Survivor(rank, own.pipeline_rank, relation, None, None)
    if not isinstance(last.op, Collective):  # the dead rank itself
        return Survivor(rank, own.pipeline_rank, relation, 0.0, None)
    waits_in = f"{last.op.axis} {last.op.kind} ({last.op.name})"
    return Survivor(rank, own.pipeline_rank, relation, blocked, waits_in)
