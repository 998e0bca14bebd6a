"""`budget`: how long a run takes and what it costs, on each of some clusters at its best layout."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from clustersim.formats.loading import load_campaign, overridden_topology
from clustersim.result.result import SCHEMA_VERSION
from clustersim.result.timeline import figures_of
from clustersim.simulation.simulate import own_topology, simulate
from clustersim.spec import limits
from clustersim.spec.campaign import DAY, CampaignSettings
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.campaign.campaign import campaign
from clustersim.studies.campaign.estimates import combined_range
from clustersim.studies.campaign.result import CampaignResult
from clustersim.studies.search.findings import Found, Search
from clustersim.studies.search.search import SearchInterrupted, check_time_limit, search, unkept
from clustersim.studies.workers import Progress

_HOURS_A_DAY = 24
_SHORTEST_DAYS, _LONGEST_DAYS = 0.001, 3650.0  # of a campaign. A longer run has the goodput of one so long
_PLAYS, _CLOSE_ENOUGH = 3, 0.05  # of a campaign, until its length is so near that of the run
_HIGHEST_PRICE = 1e12
_TICKS, _SEARCH_TICKS = 100, 90  # of progress for each option, and of those for its search
_OF_THE_CALL = ("jobs", "scheduler")  # errors that are no fault of one topology or size


@dataclass(frozen=True)
class Option:
    """One topology and size. Give `layout.workload` to `simulate` or `campaign` for more."""

    topology: str
    gpus: int
    spare_gpus: int  # in hot spare nodes, which are paid for too
    global_batch: int
    tokens_per_step: int
    step_time_s: float
    step_time_range_s: tuple[float, float]
    goodput: float
    campaign_days: float  # the length of the campaign that gave that goodput
    days: float  # tokens / tokens_per_step x step_time_s / goodput
    days_range: tuple[float, float]  # from the step's range and a single run's luck together
    gpu_hours: float
    gpu_hour_price: float | None
    cost: float | None
    in_time: bool
    complete: bool  # False if the time limit cut its search short
    layout: Found = field(repr=False)

    @property
    def name(self) -> str:
        return _name(self.topology, self.gpus)

    @property
    def outlay(self) -> float:
        """What the choice minimises: the cost, or without a price the GPU hours."""
        return self.gpu_hours if self.cost is None else self.cost

    @property
    def megatron_args(self) -> str | None:
        return self.layout.megatron_args

    def to_dict(self) -> dict[str, Any]:
        return {
            **figures_of(self),
            **{name: self.layout.run[name] for name in ("mfu", "required_gib", "tight")},
            "assumed": list(self.layout.assumed),
            **self.layout.as_text(),
        }


class LeftOut(NamedTuple):
    """A topology and size on which the run cannot be done."""

    topology: str
    gpus: int
    reason: str
    fewest_gpus: int | None = None  # on which a layout was found to fit, if none does on these

    @property
    def name(self) -> str:
        return _name(self.topology, self.gpus)


class Remedy(NamedTuple):
    """Any one of these would let the fastest option meet the deadline."""

    topology: str
    days: float
    tokens: float
    gpus: int  # if each did as much as now. That is not simulated, and more are usually needed


@dataclass(frozen=True)
class Budget:
    """`to_dict` gives what `clustersim budget --json` prints."""

    workload: str
    tokens: float
    within_s: float | None
    options: tuple[Option, ...]  # by topology, then by size
    chosen: Option | None
    would_meet: Remedy | None  # if there are options, and none is in time
    left_out: tuple[LeftOut, ...]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            **{name: getattr(self, name) for name in ("workload", "tokens", "within_s")},
            "options": [option.to_dict() for option in self.options],
            "chosen": self.chosen and self.chosen.to_dict(),
            "would_meet": self.would_meet and self.would_meet._asdict(),
            "left_out": [each._asdict() for each in self.left_out],
            "warnings": list(self.warnings),
        }


def budget(
    workload: Workload,
    topologies: Topology | str | Path | Sequence[Topology | str | Path] = (),
    *,
    tokens: float | str,
    gpus: int | Sequence[int] = (),
    within_s: float | None = None,
    gpu_hour: float | Mapping[str, float] | None = None,
    settings: CampaignSettings | Mapping[str, object] | None = None,
    only: Mapping[str, object] | None = None,
    all_schedules: bool = False,
    memory_margin_gib: float = 0.0,
    allow_tight: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    time_limit_s: float | None = None,
) -> Budget:
    """For each topology and number of GPUs, search the layout and play the campaign of `tokens`, as "15T".

    The choice is the cheapest that ends within `within_s`. `gpu_hour` is one price, or one for each topology
    by name; without it, GPU hours decide. `settings` are a campaign's, whose days and tokens follow from
    `tokens`. The searches share `time_limit_s`, and take the other arguments as `search` does.
    """
    require(tokens is not None, "tokens", "is missing; write it like 15T")
    goal = load_campaign(overrides={"days": 1, "tokens": tokens})
    require(within_s is None or 0 < within_s < math.inf, "within", f"must be above 0 s, not {within_s} s")
    check_time_limit(time_limit_s)
    clusters, sizes = _clusters(workload, topologies), _sizes(workload, gpus)
    prices, settings = _prices(gpu_hour, list(clusters)), _campaign_settings(settings)
    shared: dict[str, Any] = {"seed": seed, "jobs": jobs, "scheduler": scheduler}
    best_layout = partial(
        search,
        workload,
        top=1,
        only=only,
        all_schedules=all_schedules,
        memory_margin_gib=memory_margin_gib,
        allow_tight=allow_tight,
        **shared,
    )
    cases, count = list(product(clusters.values(), sizes)), goal.tokens or 0.0
    meter, ends = _Meter(progress, len(cases)), time_limit_s and time.monotonic() + time_limit_s
    options, left_out, errors = list[Option](), list[LeftOut](), list[InputError]()
    notes: dict[str, Sequence[str]] = {}
    for number, (topology, size) in enumerate(cases):
        share_s = ends and max((ends - time.monotonic()) / (len(cases) - number), 1e-3)
        try:
            watch = meter.between(number, 0, _SEARCH_TICKS)
            found = best_layout(topology=topology, gpus=size, progress=watch, time_limit_s=share_s)
            if not found.layouts:
                left_out.append(_unfit(found))
                continue
            watch = meter.between(number, _SEARCH_TICKS, _TICKS)
            played = _play(found.layouts[0], topology, count, settings, **shared, progress=watch)
        except SearchInterrupted:
            raise KeyboardInterrupt from None  # its findings are of one option only
        except InputError as error:
            if error.key in _OF_THE_CALL:
                raise
            errors.append(error)
            left_out.append(LeftOut(topology.name, size, " ".join(str(error).split())))
            continue
        if played.never_finishes or not played.goodput:
            left_out.append(LeftOut(topology.name, size, "it fails faster than it can save a checkpoint"))
            continue
        options.append(option := _option(found, played, count, prices[topology.name], within_s))
        notes[option.name] = [*option.layout.warnings, *played.warnings]
    if len(errors) == len(cases):
        raise errors[0]
    meter.between(len(cases), 0, 0)(1, 1)

    in_time = [option for option in options if option.in_time]
    return Budget(
        workload=workload.name,
        tokens=count,
        within_s=within_s,
        options=tuple(options),
        chosen=min(in_time, key=lambda option: (option.outlay, option.days), default=None),
        would_meet=_remedy(options, clusters, count, within_s)
        if within_s and options and not in_time
        else None,
        left_out=tuple(left_out),
        warnings=(*goal.warnings, *_warnings(workload, options, notes)),
    )


def _name(topology: str, gpus: int) -> str:
    return f"{gpus:,} GPUs of {topology}"


def _clusters(
    workload: Workload, sources: Topology | str | Path | Sequence[Topology | str | Path]
) -> dict[str, Topology]:
    listed = [sources] if isinstance(sources, Topology | str | Path) else sources
    clusters: dict[str, Topology] = {}
    for topology in [overridden_topology(each, {}) for each in listed] or [own_topology(workload)]:
        is_new = clusters.setdefault(topology.name, topology) == topology
        require(is_new, "topology", f"two that differ are both called {topology.name}; rename one")
    return clusters


def _sizes(workload: Workload, gpus: int | Sequence[int]) -> list[int]:
    sizes = [gpus] if isinstance(gpus, int) else list(gpus) or list(filter(None, [workload.cluster.gpus]))
    require(sizes, "gpus", "the workload names no number of GPUs; give some, as in 512,1024")
    for size in sizes:
        is_count = isinstance(size, int) and 1 <= size <= limits.GPUS
        require(is_count, "gpus", f"must be from 1 to {limits.GPUS}, not {size}")
    return sorted(set(sizes))


def _prices(gpu_hour: float | Mapping[str, float] | None, names: list[str]) -> Mapping[str, float | None]:
    if gpu_hour is None:
        return dict.fromkeys(names)
    prices = gpu_hour if isinstance(gpu_hour, Mapping) else dict.fromkeys(names, gpu_hour)
    for name, price in prices.items():
        require(name in names, "gpu-hour", f"{name} is not among the topologies; {did_you_mean(name, names)}")
        require(0 < price <= _HIGHEST_PRICE, "gpu-hour", f"must be above 0, such as 2.50, not {price:g}")
    for name in names:
        require(name in prices, "gpu-hour", f"has no price for {name}; give every topology one")
    return prices


def _campaign_settings(given: CampaignSettings | Mapping[str, object] | None) -> CampaignSettings:
    if isinstance(given, CampaignSettings):
        return given
    for key in ("days", "tokens"):
        require(key not in (given or {}), key, "follows from the budget's tokens; leave it out")
    return load_campaign(overrides={**(given or {}), "days": 1})


class _Meter:
    """One count for the progress of all searches and campaigns, which never goes back."""

    def __init__(self, progress: Progress | None, cases: int) -> None:
        self._progress, self._total, self._done = progress, cases * _TICKS, 0

    def between(self, case: int, start: int, end: int) -> Progress:
        def report(done: int, total: int) -> None:
            self._done = max(self._done, case * _TICKS + start + (end - start) * done // max(total, done, 1))
            if self._progress:
                self._progress(self._done, self._total)

        return report


def _unfit(found: Search) -> LeftOut:
    fewest = found.on_more_gpus.run["gpus"] if found.on_more_gpus else None
    reason = "the time limit ran out before a layout was found"
    if found.shortfall:
        reason = f"nothing fits: {found.shortfall}" + (f"; {fewest:,} GPUs would do" if fewest else "")
    return LeftOut(found.topology, found.gpus, reason, fewest)


def _play(
    layout: Found, topology: Topology, tokens: float, settings: CampaignSettings, seed: int, **options: Any
) -> CampaignResult:
    """A campaign about as long as the run. Goodput depends on the length, as when spares run out."""
    healthy = simulate(layout.workload, topology, seed=seed)
    days = unbroken = tokens / healthy.tokens_per_s / DAY
    for _ in range(_PLAYS):
        length = {"days": min(max(days, _SHORTEST_DAYS), _LONGEST_DAYS), "tokens": None}
        played = campaign(healthy, settings=settings.model_copy(update=length), seed=seed, **options)
        if played.never_finishes or not played.goodput or not _SHORTEST_DAYS < days < _LONGEST_DAYS:
            break
        if math.isclose(days, days := unbroken / played.goodput, rel_tol=_CLOSE_ENOUGH):
            break
    return played


def _option(
    found: Search, played: CampaignResult, tokens: float, price: float | None, within_s: float | None
) -> Option:
    layout, healthy, goodput = found.layouts[0], played.healthy, played.goodput
    tokens_per_step = healthy.global_batch * healthy.workload.batch.sequence
    days = tokens / tokens_per_step * layout.step_time_s / goodput / DAY
    quickest, slowest = (days * step_s / layout.step_time_s for step_s in layout.step_time_range_s)
    unlucky, lucky = played.goodput_range or (goodput, goodput)
    # A run that has fallen behind by the end does the rest at the mean goodput.
    by_luck = days * goodput / max(lucky, goodput), days * (2 - unlucky / goodput)
    spare_gpus = played.settings.recovery.spares * healthy.topology.node.gpus
    gpu_hours = (found.gpus + spare_gpus) * days * _HOURS_A_DAY
    return Option(
        topology=found.topology,
        gpus=found.gpus,
        spare_gpus=spare_gpus,
        global_batch=healthy.global_batch,
        tokens_per_step=tokens_per_step,
        step_time_s=layout.step_time_s,
        step_time_range_s=layout.step_time_range_s,
        goodput=goodput,
        campaign_days=played.settings.days,
        days=days,
        days_range=combined_range(days, (quickest, slowest), by_luck),
        gpu_hours=gpu_hours,
        gpu_hour_price=price,
        cost=price and gpu_hours * price,
        in_time=within_s is None or days * DAY <= within_s,
        complete=found.complete,
        layout=layout,
    )


def _remedy(
    options: Sequence[Option], clusters: Mapping[str, Topology], tokens: float, within_s: float
) -> Remedy:
    fastest = min(options, key=lambda option: option.days)
    late, node = fastest.days * DAY / within_s, clusters[fastest.topology].node.gpus
    gpus = math.ceil(min(fastest.gpus * late, 1e18) / node) * node
    return Remedy(fastest.topology, fastest.days, tokens / late, gpus)


def _warnings(
    workload: Workload, options: Sequence[Option], notes: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """One that does not hold for all options says for which."""
    if options and workload.batch.total is None:
        batches = ", ".join(dict.fromkeys(f"{each.global_batch:,} on {each.gpus:,} GPUs" for each in options))
        yield f"no global batch was given, so it is {batches}; set batch.total to train each alike"
    if cut := [option.name for option in options if not option.complete]:
        yield f"the time limit ran out, so a faster layout may have been missed on {', '.join(cut)}"
    yield from unkept(workload, {f"the layout on {each.name}": each.layout for each in options})
    for warning in dict.fromkeys(each for own in notes.values() for each in own):
        names = [name for name, own in notes.items() if warning in own]
        yield warning if len(names) == len(notes) else f"on {', '.join(names)}: {warning}"
