"""A campaign's answer, and the accounting that turns the runs' records into goodput, losses and tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clustersim.result.result import SCHEMA_VERSION, Result
from clustersim.result.timeline import figures_of
from clustersim.spec.campaign import CampaignSettings
from clustersim.studies.campaign.checkpoints import CheckpointCycle, State
from clustersim.studies.campaign.recovery import RunRecord
from clustersim.studies.campaign.timeline import RunTimeline

# Where time goes, other than to goodput: each JSON key, in words.
CAUSES = {
    "checkpoints": "checkpoint stalls",
    "lost_work": "work since the last checkpoint",
    "detection": "detection",
    "diagnosis": "diagnosis",
    "waiting_for_repair": "waiting for repair",
    "reschedule": "rescheduling",
    "setup": "communicator set-up",
    "reload": "reloading",
    "restart": "restarts",
    "slow_nodes": "slow nodes",
    "fewer_replicas": "fewer replicas",
}


@dataclass(frozen=True)
class Step:
    """A training step in one state of the cluster."""

    gpus: int
    slow_node: bool
    microbatches: int  # of the busiest replica
    step_time_s: float
    fits: bool
    group_size: int | None = None  # of interleaved microbatches


@dataclass(frozen=True)
class Interval:
    checkpoint_every_s: float
    goodput: float
    goodput_margin: float | None


class Curve(NamedTuple):
    """The tokens that one run had trained on, and would keep, by each time."""

    seconds: list[float]
    tokens: list[float]


@dataclass(frozen=True)
class CampaignResult:
    """Means over the runs. `to_dict` gives what `clustersim campaign --json` prints.

    A margin is half the width of a 95% confidence interval of the mean, and a range holds four single runs in
    five. One run has neither.
    """

    gpus: int
    runs: int
    duration_s: float
    fits: bool
    never_finishes: bool
    goodput: float  # the healthy time of the steps that were kept, over the duration
    goodput_standard_error: float | None
    goodput_margin: float | None
    goodput_standard_deviation: float | None  # of single runs
    goodput_range: tuple[float, float] | None
    tokens: float
    time_to_tokens_s: float | None
    time_to_tokens_margin_s: float | None
    time_to_tokens_range_s: tuple[float, float] | None  # from the step's range and the runs' luck together
    lost_s: dict[str, float]  # by cause; with goodput, they make up the duration
    failures: float
    failures_by_component: dict[str, float]
    evictions: float
    spares_needed: int  # nodes
    checkpoint_bytes: int
    checkpoint_stall_s: float
    checkpoint_every_s: float
    best_checkpoint_every_s: float
    intervals: tuple[Interval, ...]  # goodput around the best interval, from the first few runs
    step_time_s: float
    states: tuple[Step, ...]  # the healthy one first
    warnings: tuple[str, ...]
    curves: tuple[Curve, ...] = field(repr=False)  # of the first few runs
    first_run: RunTimeline = field(repr=False)
    idle_hosts_per_node: int = field(repr=False)
    settings: CampaignSettings = field(repr=False)
    healthy: Result = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "workload": self.healthy.workload.name,
            "topology": self.healthy.topology.name,
            **figures_of(self),
        }


@dataclass(frozen=True)
class Accounting:
    speed: Mapping[State, float]  # the healthy step's time over each state's
    tokens_per_s: float  # when healthy
    cycle: CheckpointCycle
    horizon: float

    def goodput(self, record: RunRecord) -> float:
        return sum(spent * self.speed[state] for state, spent in record.kept.items()) / self.horizon

    def lost(self, records: Sequence[RunRecord], scale: float) -> dict[str, float]:
        total = dict.fromkeys(CAUSES, 0.0)
        for record in records:
            for cause, seconds in record.lost.items():
                total[cause] += seconds
            for state, seconds in record.kept.items():
                speed_at_that_size = self.speed[State(state.gpus)]
                total["fewer_replicas"] += seconds * (1 - speed_at_that_size)
                total["slow_nodes"] += seconds * (speed_at_that_size - self.speed[state])
        return {cause: seconds * scale / len(records) for cause, seconds in total.items()}

    def curve(self, record: RunRecord) -> Curve:
        curve = Curve([0.0], [0.0])
        for state, resumed, start, end in record.history:
            before, gained = curve.tokens[-1], (end - start) * self.speed[state] * self.tokens_per_s
            curve.seconds.extend(resumed + self.cycle.elapsed(trained) for trained in (start, end))
            curve.tokens.extend((before, before + gained))
        return Curve([*curve.seconds, self.horizon], [*curve.tokens, curve.tokens[-1]])

    def time_to(self, tokens: float, record: RunRecord, goodput: float) -> float:
        """Seconds until `tokens` are trained on. Past its end, a run continues at `goodput`."""
        left = tokens / self.tokens_per_s
        for state, resumed, start, end in record.history:
            if (finish := start + left / self.speed[state]) <= end:
                return resumed + self.cycle.elapsed(finish)
            left -= (end - start) * self.speed[state]
        return self.horizon + left / goodput
