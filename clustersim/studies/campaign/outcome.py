"""What a campaign found."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from clustersim.result.result import SCHEMA_VERSION, Result
from clustersim.spec.campaign import CampaignSettings
from clustersim.studies.campaign.states import Step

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

    A margin is half the width of a 95% confidence interval. One run has none.
    """

    gpus: int
    runs: int
    duration_s: float
    fits: bool
    never_finishes: bool
    goodput: float  # the healthy time of the steps that were kept, over the duration
    goodput_standard_error: float | None
    goodput_margin: float | None
    tokens: float
    time_to_tokens_s: float | None
    time_to_tokens_margin_s: float | None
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
    settings: CampaignSettings = field(repr=False)
    healthy: Result = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {
            "schema_version": SCHEMA_VERSION,
            "workload": self.healthy.workload.name,
            "topology": self.healthy.topology.name,
            **figures,
            "intervals": [asdict(each) for each in self.intervals],
            "states": [asdict(each) for each in self.states],
            "warnings": list(self.warnings),
        }
