"""The result of a training step: what any timeline has, and throughput, stages and memory."""

from dataclasses import dataclass, field
from typing import Any

from clustersim.plan.plan import Plan
from clustersim.plan.schedules.custom import schedule_rows
from clustersim.result.network_use import GroupUse, LinkUse, NetworkUse, TierUse
from clustersim.result.operators import Operators, tabulate_operators
from clustersim.result.rank import RankResult
from clustersim.result.timeline import SCHEMA_VERSION as SCHEMA_VERSION
from clustersim.result.timeline import PathShare, Straggler, Timeline, plain
from clustersim.spec.errors import require
from clustersim.spec.faults import Faults
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class StageResult:
    """A pipeline rank. Memory is that of `fullest_rank`; times are those of `rank`, which computes most."""

    rank: int
    fullest_rank: int
    layers: int
    peak_allocated_gib: float
    required_gib: float  # the peak and its overheads, which is what must fit
    capacity_gib: float
    memory_gib: dict[str, float]  # at the peak, by kind
    overhead_gib: dict[str, float]  # allocator_slack, context and communication
    tensors_gib: dict[str, float]  # at the peak, by name, largest first
    compute_s: float
    exposed_comm_s: float
    idle_s: float
    compute_by_kind_s: dict[str, float]
    exposed_by_axis_s: dict[str, float]
    idle_by_cause_s: dict[str, float]


@dataclass(frozen=True)
class PackingResult:
    """What packed documents of uneven lengths cost. Its times are those of the job without its faults."""

    attention_share: float  # the sum of the documents' squares, over that of the sequences'
    even_step_time_s: float  # if every microbatch had the mean attention
    lost_s: float  # what the step takes beyond that
    balancing_gain_s: float | None  # what batch.balance saves, if it is set
    simulated_replicas: int  # those that differ, after rounding, and stand for all


@dataclass(frozen=True)
class Internals:
    """For clustersim's own reports and studies. It may change in any release."""

    plan: Plan
    timeline: Timeline

    @property
    def network_use(self) -> NetworkUse:
        return self.timeline.internals.network_use


@dataclass(frozen=True)
class Result:
    """One steady-state training step. `to_dict` gives what `clustersim run --json` prints."""

    gpus: int
    data_parallel: int
    microbatches: int
    global_batch: int
    parameters: int
    active_parameters: int
    step_time_s: float
    healthy_step_time_s: float  # of the same job without its faults
    slowdown: float  # step_time_s over that
    tokens_per_s: float
    tflops_per_gpu: float
    mfu: float
    fits: bool
    peak_allocated_gib: float
    required_gib: float
    capacity_gib: float
    dropped_token_fraction: float
    simulated_ranks: int
    stages: tuple[StageResult, ...]
    stragglers: tuple[Straggler, ...]
    critical_path: tuple[PathShare, ...]  # of a step with faults; `find_critical_path` gives any step's
    tiers: tuple[TierUse, ...]
    busiest_links: tuple[LinkUse, ...]  # one of each set of like links, busiest first
    groups: tuple[GroupUse, ...]
    unused_gpus: int  # in the job's nodes
    trust: dict[str, str]  # what each part's times rest on
    assumptions: tuple[str, ...]  # every constant that moves the result, with its source
    warnings: tuple[str, ...]
    workload: Workload = field(repr=False)
    topology: Topology = field(repr=False)
    internals: Internals = field(repr=False, compare=False)
    faults: Faults = field(default_factory=Faults, repr=False)
    seed: int = field(default=0, repr=False)
    engine: str = "simpy"  # or compiled
    packing: PackingResult | None = None  # with batch.lengths
    step_time_range_s: tuple[float, float] = (0.0, 0.0)  # meant to hold four real runs in five
    tight: bool = False  # it fits, but by less than our error
    uncovered: tuple[str, ...] = ()  # what this job has that no measured step had

    def rank(self, number: int) -> RankResult:
        """Any rank's times and timeline, whether it was simulated or folded into another."""
        return self.internals.timeline.rank(number)

    def operators(self, stage: int | None = None) -> Operators:
        """A row per distinct kernel and collective of a stage: by default, the one that computes most."""
        numbers = range(len(self.stages))
        if stage is None:
            stage = max(numbers, key=lambda number: self.stages[number].compute_s)
        require(stage in numbers, "stage", f"there is no stage {stage}; use 0 to {numbers[-1]}")
        rank = self.stages[stage].rank
        topology = self.topology.model_copy(update={"device": self.rank(rank).device})
        return tabulate_operators(self.internals.plan, topology, rank, self.rank(rank), self.step_time_s)

    def find_critical_path(self) -> tuple[PathShare, ...]:
        """Where the chain of work that ended the step spent its time, longest first. It sums to the step."""
        return self.internals.timeline.find_critical_path()

    def schedule(self) -> list[list[str]]:
        """Each pipeline rank's passes in PyTorch's CSV spelling, as `pipeline.actions` takes them."""
        return schedule_rows(self.internals.plan.schedule)

    def to_dict(self) -> dict[str, Any]:
        return plain(self, workload=self.workload.name, topology=self.topology.name)
