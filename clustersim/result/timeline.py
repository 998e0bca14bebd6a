"""What any programs have once they have run: each rank's times, link use, stragglers and a critical path."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any

from clustersim.engine.folding import Classes
from clustersim.engine.record import TICKS_PER_SECOND, Outcome
from clustersim.hardware.network import Indices, routing_warnings
from clustersim.ops.steps import Programs
from clustersim.result.assumptions import describe_trust, name_assumptions, name_faults
from clustersim.result.network_use import GroupUse, LinkUse, NetworkUse, TierUse
from clustersim.result.rank import RankResult
from clustersim.spec.errors import require
from clustersim.spec.faults import Faults
from clustersim.spec.topology import Device, Topology

SCHEMA_VERSION = 1

_STRAGGLERS_NAMED = 5
_NOTABLE_WAIT = 1e-3  # of the whole time


@dataclass(frozen=True)
class Straggler:
    """A rank that came last to its own stage's collectives, and the most that one peer waited for it."""

    rank: int
    waited_for_s: float


@dataclass(frozen=True)
class PathShare:
    """The time that the critical path spent on one rank: in "compute", with the "host", or in the transfers
    of an axis such as "tensor"."""

    rank: int
    activity: str
    time_s: float


@dataclass(frozen=True)
class Internals:
    """For clustersim's own reports and studies. It may change in any release."""

    programs: Programs
    gpu_of_rank: Indices
    classes: Classes  # of ranks that folding found to be alike
    results: Sequence[RankResult]  # by class
    network_use: NetworkUse
    outcome: Outcome
    counts_host: bool = True  # whether issuing an operation took time

    def keep_spans(self, ranks: Iterable[int]) -> None:
        """Say whose intervals are about to be read, so that they can be fetched together."""
        self.outcome.keep_spans(self.classes.of[list(ranks)].tolist())


@dataclass(frozen=True)
class Timeline:
    """Programs that have run on a cluster. `write_trace`, `plot_result` and `write_report` take it."""

    ranks: int
    end_s: float  # when everything has finished
    healthy_end_s: float  # the same without the faults
    slowdown: float  # end_s over that
    simulated_ranks: int
    engine: str  # simpy or compiled
    stragglers: tuple[Straggler, ...]
    critical_path: tuple[PathShare, ...]  # if there are faults; `find_critical_path` always gives it
    tiers: tuple[TierUse, ...]
    busiest_links: tuple[LinkUse, ...]  # one of each set of like links, busiest first
    groups: tuple[GroupUse, ...]
    unused_gpus: int  # in the nodes that it runs on
    trust: dict[str, str]  # what each part's times rest on
    assumptions: tuple[str, ...]  # every constant that moves the result, with its source
    warnings: tuple[str, ...]
    topology: Topology = field(repr=False)
    faults: Faults = field(repr=False)
    seed: int = field(repr=False)
    internals: Internals = field(repr=False, compare=False)
    name: str = "program"

    def rank(self, number: int) -> RankResult:
        """Any rank's times and intervals, whether it was simulated or folded into another."""
        require(0 <= number < self.ranks, "rank", f"there is no rank {number}; use 0 to {self.ranks - 1}")
        return self.internals.results[int(self.internals.classes.of[number])]

    def find_critical_path(self) -> tuple[PathShare, ...]:
        """Where the chain of work that ended last spent its time, longest first. It sums to `end_s`."""
        spent, ranks = self.internals.outcome.critical_path(), self.internals.classes.first.tolist()
        ordered = sorted(spent.items(), key=lambda item: (-item[1], item[0]))
        return tuple(PathShare(ranks[gpu], what, ticks / TICKS_PER_SECOND) for (gpu, what), ticks in ordered)

    def to_dict(self) -> dict[str, Any]:
        return plain(self, topology=self.topology.name)


def plain(answer: Any, **names: str) -> dict[str, Any]:
    """A dataclass's figures as the JSON of a command has them."""
    return {"schema_version": SCHEMA_VERSION, **names, **figures_of(answer)}


def figures_of(answer: Any) -> dict[str, Any]:
    """A dataclass's fields by name, with lists for its tuples."""

    def listed(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(listed, value))
        return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value

    return {each.name: listed(getattr(answer, each.name)) for each in fields(answer) if each.repr}


def gather_timeline(
    programs: Programs,
    outcome: Outcome,
    classes: Classes,
    devices: Sequence[Device],
    speeds: Sequence[float],
    use: NetworkUse,
    gpu_of_rank: Indices,
    faults: Faults,
    seed: int,
    counts_host: bool,
) -> Timeline:
    """`devices` and `speeds` have an item for each class of ranks."""
    network, topology = use.network, use.network.topology
    end = max(record.end for record in outcome.records)
    end_s = end / TICKS_PER_SECOND
    results = [
        RankResult(programs.at(rank), device, record, end)
        for rank, device, record in zip(classes.first.tolist(), devices, outcome.records, strict=True)
    ]
    internals = Internals(programs, gpu_of_rank, classes, results, use, outcome, counts_host)
    tiers, busiest_links = use.describe(outcome.records, end_s)
    trust = describe_trust(topology, crosses_nodes=bool(network.node_of.any()))
    return Timeline(
        ranks=len(gpu_of_rank),
        end_s=end_s,
        healthy_end_s=end_s,
        slowdown=1.0,
        simulated_ranks=len(results),
        engine=outcome.engine,
        stragglers=_stragglers(internals, speeds, end),
        critical_path=(),
        tiers=tiers,
        busiest_links=busiest_links,
        groups=use.groups,
        unused_gpus=network.gpus - len(gpu_of_rank),
        trust={part: basis for part, basis in trust.items() if part in ("collectives", "fabric")},
        assumptions=(*name_assumptions(topology), *name_faults(faults)),
        warnings=(*_unused_algorithm(use), *routing_warnings(network), *_late_windows(faults, end_s)),
        topology=topology,
        faults=faults,
        seed=seed,
        internals=internals,
    )


def _unused_algorithm(use: NetworkUse) -> Iterator[str]:
    asked = use.network.topology.collectives.algorithm
    ran = (algorithm.name for routed in use.routed for own in routed.runs for _, algorithm, _ in own)
    if asked != "auto" and not any(name.startswith(asked) for name in ran):
        yield f"collectives.algorithm {asked} suits none of this job's collectives, so it had no effect"


def _late_windows(faults: Faults, end_s: float) -> Iterator[str]:
    for window in faults.windows:
        if window.start >= end_s:
            yield f"the fault at {window.start:g} s has no effect: the step is over at {end_s:.4g} s"


def _stragglers(run: Internals, speeds: Sequence[float], end: int) -> tuple[Straggler, ...]:
    results = run.results
    pace = [speed * result.device.bf16 for speed, result in zip(speeds, results, strict=True)]
    # Stages wait for one another in any pipeline, so that counts only if nobody has other peers.
    has_peers = any(
        not collective.joins_stages and routed.communicator.groups.shape[1] > 1
        for routed in run.network_use.routed
        for own in routed.runs
        for collective, _, _ in own
    )

    def is_at_fault(own: int, late: int, joins_stages: bool) -> bool:
        """A rank that is late without being slower, or having more to do, was itself held up."""
        waiter, other = results[own], results[late]
        if joins_stages:
            return pace[late] < pace[own] and not (has_peers and other.program.stage is not None)
        return pace[late] < pace[own] or (
            other.program is not waiter.program and other.compute_s > waiter.compute_s
        )

    def longest_waits(counts: Callable[[int, int, bool], bool]) -> dict[int, int]:
        longest: dict[int, int] = defaultdict(int)
        for own, record in enumerate(run.outcome.records):
            waited: dict[int, int] = defaultdict(int)
            for late, joins_stages, ticks in record.waits_for_peers():
                if counts(own, late, joins_stages):
                    waited[late] += ticks
            for late, ticks in waited.items():
                longest[late] = max(longest[late], ticks)
        return longest

    longest = longest_waits(is_at_fault)
    if not longest and results[0].program.stage is None:  # with no pipeline to explain waits, any counts
        longest = longest_waits(lambda *_: True)
    worst = sorted(longest.items(), key=lambda item: -item[1])[:_STRAGGLERS_NAMED]
    return tuple(
        Straggler(int(run.classes.first[late]), ticks / TICKS_PER_SECOND)
        for late, ticks in worst
        if ticks > _NOTABLE_WAIT * end
    )
