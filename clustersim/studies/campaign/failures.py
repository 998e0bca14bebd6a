"""What breaks and when, in each seeded run, and how long its repair takes."""

import heapq
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from clustersim.spec.campaign import DAY, CampaignSettings, Component, Incident, Scope
from clustersim.studies.campaign.nodes import Loss, NodePool, Repairs

# Llama 3's 419 unplanned stops in 54 days on 16,384 H100s (arXiv:2407.21783, table 5).
_LLAMA3_GPU_SECONDS = 16_384 * 54 * DAY
_LLAMA3_STOPS = {
    "faulty GPU": 148,
    "GPU HBM3 memory": 72,
    "software bug": 54,
    "network switch or cable": 35,
    "unplanned host maintenance": 32,
    "GPU SRAM": 19,
    "GPU system processor": 17,
    "NIC": 7,
    "NCCL watchdog time-out": 7,
    "silent data corruption": 6,
    "GPU thermal interface or sensor": 6,
    "SSD": 3,
    "power supply": 3,
    "server chassis": 2,
    "IO expansion board": 2,
    "dependency": 2,
    "CPU": 2,
    "system memory": 2,
}
_CURED_BY_RESTART = ("software bug", "NCCL watchdog time-out", "dependency")  # our reading of the table

SPARES_COVER = 0.99  # the advised pool has a spare ready for this share of lost nodes
_RUNS_FOR_SPARES = 200
_LOSSES_FOR_SPARES = 100

# What a fault costs depends on this, and not on its component.
Kind = Scope | Literal["restart", "slow"]


class Failure(NamedTuple):
    at: float
    component: str
    kind: Kind
    where: float  # the failed GPU's rank over the job's size, from 0 to 1
    repair: float  # seconds
    node: str | None = None  # its name in a log
    stops_job: bool = True  # not if its node is already away


class Source(NamedTuple):
    component: str
    kind: Kind
    rate: float  # of the whole job, a second


@dataclass(frozen=True)
class FailureModel:
    """Draws depend on the seed and the run's number alone, so all settings meet the same failures."""

    settings: CampaignSettings
    pool: NodePool
    seed: int

    @property
    def replayed(self) -> bool:
        return self.settings.failures.replay is not None

    @cached_property
    def sources(self) -> list[Source]:
        failures, pool = self.settings.failures, self.pool
        sources = [
            Source(each.name, "host" if each.loses_node else "restart", pool.gpus / each.gpu_mtbf)
            for each in self._components()
        ]
        if failures.racks.mtbf:
            sources.append(Source("whole rack", "rack", pool.racks / failures.racks.mtbf))
        if failures.switches.mtbf:
            sources.append(Source("leaf switch", "switch", pool.switches / failures.switches.mtbf))
        return sources

    def _components(self) -> Iterable[Component]:
        failures = self.settings.failures
        if failures.replay is not None or failures.components is not None:
            return failures.components or ()
        gpu_seconds = _LLAMA3_GPU_SECONDS
        if failures.gpu_mtbf:
            gpu_seconds = failures.gpu_mtbf * sum(_LLAMA3_STOPS.values())
        return (
            Component.model_construct(
                name=name, gpu_mtbf=gpu_seconds / stops, loses_node=name not in _CURED_BY_RESTART
            )
            for name, stops in _LLAMA3_STOPS.items()
        )

    def mtbf(self, *, only_if_node_stays: bool = False) -> float:
        """The whole job's mean time between failures, in seconds."""
        seconds = self.settings.seconds
        rates = [(each.rate, each.kind != "restart") for each in self.sources]
        rates += [(1 / seconds, each.loses_node) for each in self._listed if each.at < seconds]
        total = sum(rate for rate, loses_node in rates if not (loses_node and only_if_node_stays))
        return 1 / total if total else math.inf

    @property
    def slowdown_rate(self) -> float:
        return self.pool.gpus / (self.settings.slow_nodes.gpu_mtbf or math.inf)

    def expected(self, horizon: float) -> dict[Kind, float]:
        """The mean count in a run of each kind of fault that is drawn at random."""
        counts: dict[Kind, float] = {}
        for _, kind, rate in [*self.sources, Source("", "slow", self.slowdown_rate)]:
            counts[kind] = counts.get(kind, 0) + rate * horizon
        return {kind: count for kind, count in counts.items() if count}

    def failures(self, run: int, horizon: float, raised: dict[Kind, float] | None = None) -> list[Failure]:
        """The failures before the horizon, in order. Random ones also include the first after it.

        `raised` multiplies the rates of some kinds.
        """
        random = np.random.default_rng([self.seed, run, 0])
        if not self.sources:
            return self._replay(run, horizon, random)
        usual = np.array([each.rate for each in self.sources])
        rates = usual * [(raised or {}).get(each.kind, 1) for each in self.sources]
        times = [*_arrivals(random, rates.sum(), horizon), horizon + random.exponential(1 / usual.sum())]
        sources = [self.sources[i] for i in random.choice(len(rates), len(times), p=rates / rates.sum())]
        places = random.random(len(times)).tolist()
        repairs = self._repairs([each.kind for each in sources], run, stream=2)
        return [
            Failure(at, source.component, source.kind, where, repair)
            for at, source, where, repair in zip(times, sources, places, repairs, strict=True)
        ]

    def slowdowns(self, run: int, horizon: float, raised: dict[Kind, float] | None = None) -> list[Failure]:
        """The hosts that turn slow, in order."""
        if not (rate := self.slowdown_rate * (raised or {}).get("slow", 1)):
            return []
        random = np.random.default_rng([self.seed, run, 1])
        times = _arrivals(random, rate, horizon)
        repairs = self._repairs(["slow"] * len(times), run, stream=3)
        return [
            Failure(at, "slow node", "slow", random.random(), repair)
            for at, repair in zip(times, repairs, strict=True)
        ]

    def _repairs(self, kinds: Sequence[Kind], run: int, stream: int) -> list[float]:
        """Seconds for each. They have a stream of their own, so that varying them moves no failure."""
        failures, recovery = self.settings.failures, self.settings.recovery
        own = {"rack": failures.racks.repair, "switch": failures.switches.repair}
        given = {kind: mean for kind, mean in own.items() if mean is not None}
        means = [given.get(kind, recovery.repair) for kind in kinds]
        if recovery.repair_median is None:
            return means
        # A log-normal's mean is its median times exp(sigma^2 / 2). These factors have a mean of 1.
        sigma = math.sqrt(2 * math.log(recovery.repair / recovery.repair_median))
        factors = np.random.default_rng([self.seed, run, stream]).lognormal(
            -(sigma**2) / 2, sigma, len(means)
        )
        repairs: list[float] = (factors * means).tolist()
        return repairs

    @cached_property
    def _listed(self) -> list[Incident]:
        return sorted(self.settings.failures.replay or (), key=lambda each: each.at)

    @cached_property
    def _numbered_places(self) -> dict[str, float]:
        """Names that differ only in a number, such as node017, stand in the order of that number."""
        names = {each.node for each in self._listed if each.node}
        found = {name: match for name in names if (match := re.fullmatch(r"(.*?)(\d{1,9})(\D*)", name))}
        if len(found) < len(names) or len({match.group(1, 3) for match in found.values()}) != 1:
            return {}
        first = min(1, *(int(match[2]) for match in found.values()))
        return {name: self.pool.where_is(int(match[2]) - first) for name, match in found.items()}

    def _replay(self, run: int, horizon: float, random: np.random.Generator) -> list[Failure]:
        listed = [each for each in self._listed if each.at < horizon]
        kinds: list[Kind] = [each.takes if each.loses_node else "restart" for each in listed]
        places, failures = dict(self._numbered_places), list[Failure]()
        last_loss: dict[tuple[str, Kind], int] = {}
        for each, kind, drawn in zip(listed, kinds, self._repairs(kinds, run, stream=2), strict=True):
            where = places.setdefault(each.node, random.random()) if each.node else random.random()
            repair = drawn if each.repair is None else each.repair
            failure = Failure(each.at, each.component, kind, where, repair, each.node)
            if each.node and (number := last_loss.get((each.node, kind))) is not None:
                earlier = failures[number]
                if (gap := each.at - earlier.at) < earlier.repair:
                    # A second fault prolongs a logged repair. A guessed one was evidently over.
                    is_away = listed[number].repair is not None or not gap
                    lasts = max(earlier.repair, gap + repair) if is_away else gap
                    failures[number] = earlier._replace(repair=lasts)
                    failure = failure._replace(stops_job=not is_away)
            if each.node and each.loses_node and failure.stops_job:
                last_loss[each.node, kind] = len(failures)
            failures.append(failure)
        return failures

    def spares_needed(self, horizon: float) -> int:
        """The smallest pool that has a node ready for nearly every loss, if the job never waits."""
        away: list[int] = []
        for run in range(_RUNS_FOR_SPARES):
            # A few runs may lose no node at all, so more are drawn. Listed failures would only repeat.
            if run >= self.settings.runs and (self.replayed or len(away) >= _LOSSES_FOR_SPARES):
                break
            away += self._away_at_each_loss(run, horizon)
        return int(np.quantile(away, SPARES_COVER, method="inverted_cdf")) if away else 0

    def _away_at_each_loss(self, run: int, horizon: float) -> Iterable[int]:
        failed = [each for each in self.failures(run, horizon) if each.kind != "restart" and each.stops_job]
        found_after = self.settings.slow_nodes.detection
        evicted = [each._replace(at=each.at + found_after) for each in self.slowdowns(run, horizon)]
        repairs, due = Repairs(self.pool, spares=math.inf), list[tuple[float, Loss]]()
        for each in sorted(failed + evicted, key=lambda each: each.at):
            if each.at < horizon:
                while due and due[0][0] <= each.at:
                    repairs.finish(heapq.heappop(due)[1])
                if each.repair:
                    heapq.heappush(due, (each.at + each.repair, repairs.begin(each.kind, each.where)))
                yield repairs.nodes_short


def _arrivals(random: np.random.Generator, rate: float, horizon: float) -> list[float]:
    """A Poisson process."""
    times: list[float] = np.sort(random.uniform(0, horizon, random.poisson(rate * horizon))).tolist()
    return times
