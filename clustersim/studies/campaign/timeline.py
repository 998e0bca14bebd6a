"""One run's course in true times: what the job did, what failed, and what was away for repair."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clustersim.studies.campaign.checkpoints import CheckpointCycle, Span, State
from clustersim.studies.campaign.failures import Failure

KEPT = "kept"  # the activity of training that no failure undid; the others are causes of lost time
MOST_CHECKPOINTS = 200_000  # past this, a viewer would crawl, and each stays inside its stretch of training


class Phase(NamedTuple):
    activity: str
    start: float
    end: float
    state: State
    resumed: float  # when training last began, from which checkpoints are timed


class Repair(NamedTuple):
    start: float
    failure: Failure
    hosts: int


@dataclass
class RunLog:
    """As a run writes it, before it is known which training will be kept."""

    phases: list[Phase] = field(default_factory=list)
    faults: list[Failure] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)


@dataclass(frozen=True)
class RunTimeline:
    log: RunLog
    kept: Sequence[Span]
    cycle: CheckpointCycle
    step_time_s: Mapping[State, float]
    end_s: float
    goodput: float

    @property
    def shows_checkpoints(self) -> bool:
        return self.end_s / (self.cycle.every + self.cycle.stall) <= MOST_CHECKPOINTS

    def phases(self) -> Iterator[Phase]:
        """End to end, with training cut into what was kept, what was lost, and stalls for checkpoints."""
        # A failure undoes the latest work, so what is kept of each stretch is its beginning.
        kept_until = {span.resumed: span.resumed + self.cycle.elapsed(span.end) for span in self.kept}
        if not self.shows_checkpoints:  # then the stall that saved it belongs to it
            kept_until = {resumed: end + self.cycle.stall for resumed, end in kept_until.items()}
        for phase in self.log.phases:
            if phase.activity != "training":
                yield phase
                continue
            border = kept_until.get(phase.resumed, phase.resumed)
            for begins, stalls, ends in self._cycles(phase):
                for activity, start, end in (
                    (KEPT, begins, min(stalls, border)),
                    ("lost_work", max(begins, border), stalls),
                    ("checkpoints", stalls, ends),
                ):
                    if (start := max(start, phase.start)) < (end := min(end, phase.end)):
                        yield phase._replace(activity=activity, start=start, end=end)

    def _cycles(self, phase: Phase) -> Iterator[tuple[float, float, float]]:
        """When each that touches the phase begins, stalls and ends."""
        if not self.shows_checkpoints:
            yield phase.start, phase.end, phase.end
            return
        period = self.cycle.every + self.cycle.stall
        first, last = ((time - phase.resumed) / period for time in (phase.start, phase.end))
        for number in range(math.floor(first), math.ceil(last)):
            begins, ends = (phase.resumed + n * period for n in (number, number + 1))
            yield begins, ends - self.cycle.stall, ends
