"""`compare`: every combination of workloads, topologies and varied settings.

Files are read before any work is sent out, and rows are small, so workers need no files and answer quickly.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from itertools import count, product
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from clustersim.engine.record import DeadlockError
from clustersim.formats.loading import (
    TOPOLOGY_PREFIX,
    overridden_topology,
    overridden_workload,
    split_overrides,
)
from clustersim.result.bill import Bill, draw_up_bill
from clustersim.result.bottleneck import Bottleneck, Limit, find_bottleneck, limit_on, mean_split
from clustersim.result.design import describe_design
from clustersim.result.result import SCHEMA_VERSION, Result
from clustersim.simulation.simulate import DEFAULT_TOPOLOGY, simulate
from clustersim.spec.errors import InputError, require
from clustersim.spec.fields import whole_number
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.gaps import KeptRun, is_within_error
from clustersim.studies.search.findings import Found
from clustersim.studies.workers import Progress, Workers

_REASONS_LISTED = 8
_WORTH_EXPLAINING = 0.002  # of the step

_Spec = TypeVar("_Spec", Workload, Topology)

WorkloadSource = Workload | str | Path
TopologySource = Topology | str | Path
Varied = Mapping[str, Sequence[object]]

_MOST_COMBINATIONS = 10_000


class Combination(NamedTuple):
    workload: str
    topology: str
    varied: dict[str, object]

    def __str__(self) -> str:
        values = [f"{key}={value}" for key, value in self.varied.items()]
        return ", ".join([f"{self.workload} on {self.topology}", *values])


@dataclass(frozen=True)
class Row(KeptRun):
    """A combination that was simulated. Its times are means over stages, and sum to the step."""

    combination: Combination
    gpus: int
    step_time_s: float
    tokens_per_s: float
    mfu: float
    fits: bool
    compute_s: float
    exposed_by_axis_s: dict[str, float]
    idle_by_cause_s: dict[str, float]
    bottleneck: Bottleneck
    bill: Bill
    run: dict[str, Any]  # what `clustersim run --json` prints
    over_best: float = 1.0  # time per token, over that of the workload's fastest row that fits
    retuned: Found | None = None  # the layout that a search chose for it
    within_error: bool = False  # it fits, and cannot be told apart from that fastest row
    devices: tuple[str, ...] = ()  # by their nominal rates. Rows with the same share much of their error
    design: dict[str, str] = field(default_factory=dict, repr=False)  # its main figures, in words
    limits: dict[str, Limit] = field(default_factory=dict, repr=False)  # of each axis's exposed communication

    @classmethod
    def of(cls, combination: Combination, result: Result) -> Self:
        stages, topology = result.stages, result.topology
        exposed = mean_split([stage.exposed_by_axis_s for stage in stages])
        return cls(
            combination=combination,
            gpus=result.gpus,
            step_time_s=result.step_time_s,
            tokens_per_s=result.tokens_per_s,
            mfu=result.mfu,
            fits=result.fits,
            compute_s=sum(stage.compute_s for stage in stages) / len(stages),
            exposed_by_axis_s=exposed,
            idle_by_cause_s=mean_split([stage.idle_by_cause_s for stage in stages]),
            bottleneck=find_bottleneck(result),
            bill=draw_up_bill(result),
            run=result.to_dict(),
            devices=(
                topology.hardware("gemm"),
                f"{topology.device.fp4} FP4",  # the one rate in which GB200 and GB300 differ
                *(each.device.name for each in topology.other_devices),
            ),
            design=describe_design(result),
            limits={
                axis: limit_on(result, axis)[1]
                for axis, seconds in exposed.items()
                if seconds >= _WORTH_EXPLAINING * result.step_time_s
            },
        )

    def is_near(self, other: "Row") -> bool:
        """Whether their times per token are too close to say which is less."""
        ratio = self.tokens_per_s / other.tokens_per_s
        return is_within_error(self, other, same_device=self.devices == other.devices, ratio=ratio)

    @property
    def warnings(self) -> list[str]:
        return [*self.run["warnings"], *self.bill.warnings]

    def to_dict(self) -> dict[str, Any]:
        figures = asdict(replace(self, retuned=None))
        del (
            figures["combination"],
            figures["retuned"],
            figures["devices"],
            figures["design"],
            figures["limits"],
        )
        figures |= self.retuned.as_text() if self.retuned else {}
        run, bill = figures.pop("run"), figures.pop("bill")
        return {**run, **self.combination._asdict(), **figures, **bill, "warnings": self.warnings}


class Rejected(NamedTuple):
    """A combination that is illegal."""

    combination: Combination
    error: InputError

    @property
    def reason(self) -> str:
        return ": ".join(filter(None, (self.error.key, self.error.problem)))


@dataclass(frozen=True)
class Comparison:
    """In the order asked for. `to_dict` gives what `clustersim compare --json` prints."""

    rows: tuple[Row, ...]
    rejected: tuple[Rejected, ...]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for row in self.rows for warning in row.warnings))

    def by_workload(self) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.combination.workload, []).append(row)
        return groups

    def to_dict(self) -> dict[str, Any]:
        left_out = [f"{each.combination} was left out: {each.reason}" for each in self.rejected]
        return {
            "schema_version": SCHEMA_VERSION,
            "rows": [row.to_dict() for row in self.rows],
            "rejected": [{**each.combination._asdict(), "reason": each.reason} for each in self.rejected],
            "warnings": [*left_out, *self.warnings],
        }


class _Case(NamedTuple):
    """A combination to simulate. Where its settings are illegal, it holds the error instead of the spec."""

    combination: Combination
    workload: Workload | InputError
    topology: Topology | InputError
    gpus: int | None


def compare(
    workloads: WorkloadSource | Sequence[WorkloadSource],
    topologies: TopologySource | Sequence[TopologySource] = (),
    *,
    vary: Varied | None = None,
    gpus: int | None = None,
    overrides: Mapping[str, object] | None = None,
    variables: Mapping[str, object] | None = None,
    retune: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Simulate each workload on each topology, with each combination of the values in `vary`.

    Workloads and topologies are loaded ones, presets' names or files; with no topology, a workload runs on
    its own. The keys of `overrides` and `vary` are a workload's, or a topology's after `topology.`; `gpus`
    can be varied too. The work is done by `jobs` processes, or by the Dask cluster at `scheduler`.
    `variables` are for launch scripts, as in `load_workload`.
    With `retune`, each combination runs in the best layout that `search` finds for it, within the keys that
    are set or varied.
    Illegal combinations are listed in the answer, unless there is no other.
    """
    cases = _list_cases(
        [workloads] if isinstance(workloads, WorkloadSource) else workloads,
        [topologies] if isinstance(topologies, TopologySource) else topologies,
        vary or {},
        gpus,
        overrides or {},
        variables,
    )
    given = {*(vary or ()), *(overrides or ())} if retune else None
    with Workers(jobs, scheduler, calls=len(cases)) as workers:
        outcomes = workers.map(partial(_evaluate, seed=seed, retune_within=given), cases, progress)
    rows = [each for each in outcomes if isinstance(each, Row)]
    rejected = tuple(each for each in outcomes if isinstance(each, Rejected))
    if not rows:
        raise _none_is_legal(rejected)
    ranked = []
    for group in Comparison(tuple(rows), ()).by_workload().values():
        # By time per token, because a varied key may change the tokens in a step.
        best = max(group, key=lambda row: (row.fits, row.tokens_per_s))
        ranked += [
            replace(
                row,
                over_best=best.tokens_per_s / row.tokens_per_s,
                within_error=row is not best and row.fits and row.is_near(best),
            )
            for row in group
        ]
    return Comparison(tuple(ranked), rejected)


def _evaluate(case: _Case, seed: int, retune_within: set[str] | None) -> Row | Rejected:
    combination, workload, topology, gpus = case
    if isinstance(workload, InputError):
        return Rejected(combination, workload)
    if isinstance(topology, InputError):
        return Rejected(combination, topology)
    try:
        if retune_within is None:
            return Row.of(combination, simulate(workload, topology, gpus=gpus, seed=seed))
        from clustersim.studies.search.search import retuned

        best = retuned(workload, topology, gpus, retune_within, seed)
        return replace(Row.of(combination, simulate(best.workload, topology, seed=seed)), retuned=best)
    except InputError as error:
        return Rejected(combination, error)
    except DeadlockError as error:
        return Rejected(combination, InputError("", str(error)))


def _none_is_legal(rejected: Sequence[Rejected]) -> InputError:
    distinct = list({each.reason: each for each in rejected}.values())
    if len(distinct) == 1:
        return rejected[0].error
    lines = [f"  {each.combination}: {each.reason}" for each in distinct[:_REASONS_LISTED]]
    return InputError("", "\n".join(["no combination is legal", *lines]))


class _Variant(NamedTuple, Generic[_Spec]):
    """A source with one choice of the values that are varied in it."""

    name: str
    values: dict[str, object]
    spec: _Spec | InputError


def _list_cases(
    workloads: Sequence[WorkloadSource],
    topologies: Sequence[TopologySource],
    vary: Varied,
    gpus: int | None,
    overrides: Mapping[str, object],
    variables: Mapping[str, object] | None = None,
) -> list[_Case]:
    require(workloads, "workloads", "there are none; give at least one")
    for key, listed in vary.items():
        require(len(listed) and not isinstance(listed, str), key, "needs a list of values, as in [2, 4]")
        require(key not in overrides, key, "is both set and varied; keep one")
    require(gpus is None or "gpus" not in vary, "gpus", "is both given and varied; keep one")
    for key, rival, is_given in (
        ("cluster.gpus", "a GPU count", gpus is not None or "gpus" in vary),
        ("cluster.topology", "a topology", bool(topologies)),
    ):
        require(key not in {*vary, *overrides} or not is_given, key, f"does nothing beside {rival}; keep one")
    total = len(workloads) * max(len(topologies), 1) * math.prod(map(len, vary.values()))
    require(
        total <= _MOST_COMBINATIONS, "vary", f"makes {total:,} combinations; keep to {_MOST_COMBINATIONS:,}"
    )

    set_in_workload, set_in_topology = split_overrides(overrides)
    vary_workload, vary_topology = split_overrides(vary)
    sizes = [_gpu_count(value) for value in vary_workload.pop("gpus")] if "gpus" in vary else [gpus]

    @cache
    def topologies_with_default(default: str) -> list[_Variant[Topology]]:
        return _variants(overridden_topology, topologies or [default], set_in_topology, vary_topology)

    cases = []
    load = partial(overridden_workload, variables=variables, gpus=sizes[0])
    for workload in _variants(load, workloads, set_in_workload, vary_workload):
        own = workload.spec.cluster.topology if isinstance(workload.spec, Workload) else None
        default = "" if topologies else own or DEFAULT_TOPOLOGY
        for topology, size in product(topologies_with_default(default), sizes):
            values = {TOPOLOGY_PREFIX + key: value for key, value in topology.values.items()}
            values |= workload.values | {"gpus": size}
            combination = Combination(workload.name, topology.name, {key: values[key] for key in vary})
            cases.append(_Case(combination, workload.spec, topology.spec, size))
    return cases


def _gpu_count(value: object) -> int:
    try:
        return whole_number(value)
    except ValueError as error:
        raise InputError("gpus", str(error)) from None


def _variants(
    load: Callable[[_Spec | str | Path, Mapping[str, object]], _Spec],
    sources: Sequence[_Spec | str | Path],
    fixed: Mapping[str, object],
    vary: Varied,
) -> list[_Variant[_Spec]]:
    choices = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
    variants: list[_Variant[_Spec]] = []
    for source in sources:
        specs: list[_Spec | InputError] = []
        for values in choices:
            try:
                specs.append(load(source, {**fixed, **values}))
            except InputError as error:
                specs.append(error)
        # A source that cannot be loaded even untouched is a mistake, not a combination, so that is raised.
        loaded = next((spec for spec in specs if not isinstance(spec, InputError)), None) or load(source, {})
        name = _unused(loaded.name, {variant.name for variant in variants})
        variants += [_Variant(name, values, spec) for values, spec in zip(choices, specs, strict=True)]
    return variants


def _unused(name: str, taken: set[str]) -> str:
    """Two files, or two changed copies of a preset, may have one name."""
    candidates = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)
