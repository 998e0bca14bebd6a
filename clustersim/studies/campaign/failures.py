"""What breaks and when, in each seeded run, and the nodes that the job has left."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clustersim.plan.schedules import build_schedule
from clustersim.spec.campaign import DAY, CampaignSettings, Component, Recovery
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job, fewest_gpus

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

_SMALLEST_SHARE = 0.5  # of its GPUs, below which an elastic job waits for repairs


class Failure(NamedTuple):
    at: float
    component: str
    loses_node: bool
    where: float  # the failed GPU's rank over the job's size, from 0 to 1


@dataclass(frozen=True)
class FailureModel:
    """Draws depend on the seed and the run's number alone, so all settings meet the same failures."""

    settings: CampaignSettings
    gpus: int
    seed: int

    @cached_property
    def components(self) -> tuple[Component, ...]:
        failures = self.settings.failures
        if failures.replay is not None or failures.components is not None:
            return failures.components or ()
        gpu_seconds = _LLAMA3_GPU_SECONDS
        if failures.gpu_mtbf:
            gpu_seconds = failures.gpu_mtbf * sum(_LLAMA3_STOPS.values())
        return tuple(
            Component.model_construct(
                name=name, gpu_mtbf=gpu_seconds / stops, loses_node=name not in _CURED_BY_RESTART
            )
            for name, stops in _LLAMA3_STOPS.items()
        )

    @property
    def replayed(self) -> bool:
        return self.settings.failures.replay is not None

    def mtbf(self, *, only_if_node_stays: bool = False) -> float:
        """The whole job's mean time between failures, in seconds."""
        seconds = self.settings.seconds
        rates = [(self.gpus / each.gpu_mtbf, each.loses_node) for each in self.components]
        rates += [(1 / seconds, i.loses_node) for i in self.settings.failures.replay or () if i.at < seconds]
        total = sum(rate for rate, loses_node in rates if not (loses_node and only_if_node_stays))
        return 1 / total if total else math.inf

    @property
    def slowdown_rate(self) -> float:
        return self.gpus / (self.settings.slow_nodes.gpu_mtbf or math.inf)

    def failures(self, run: int, horizon: float) -> list[Failure]:
        """The failures before the horizon, in order. Random ones also include the first after it."""
        random = np.random.default_rng([self.seed, run, 0])
        if not self.components:
            listed = sorted(self.settings.failures.replay or (), key=lambda each: each.at)
            return [
                Failure(i.at, i.component, i.loses_node, random.random()) for i in listed if i.at < horizon
            ]
        rates = np.array([self.gpus / each.gpu_mtbf for each in self.components])
        times = [*_arrivals(random, rates.sum(), horizon), horizon + random.exponential(1 / rates.sum())]
        kinds = [self.components[i] for i in random.choice(len(rates), len(times), p=rates / rates.sum())]
        return [
            Failure(at, kind.name, kind.loses_node, where)
            for at, kind, where in zip(times, kinds, random.random(len(times)).tolist(), strict=True)
        ]

    def slowdowns(self, run: int, horizon: float) -> Iterator[tuple[float, float]]:
        """When a node turns slow, and where."""
        random = np.random.default_rng([self.seed, run, 1])
        return ((at, random.random()) for at in _arrivals(random, self.slowdown_rate, horizon))

    def spares_needed(self, horizon: float) -> int:
        """The smallest pool that has a node ready for nearly every loss, if the job never waits."""
        runs = range(min(self.settings.runs, _RUNS_FOR_SPARES))
        away = np.concatenate([self._away_at_each_loss(run, horizon) for run in runs])
        return int(np.quantile(away, SPARES_COVER, method="inverted_cdf")) if away.size else 0

    def _away_at_each_loss(self, run: int, horizon: float) -> list[int]:
        failed = [each.at for each in self.failures(run, horizon) if each.loses_node]
        evicted = [at + self.settings.slow_nodes.detection for at, _ in self.slowdowns(run, horizon)]
        lost = np.sort([at for at in failed + evicted if at < horizon])
        back = np.searchsorted(lost, lost - self.settings.recovery.repair, side="right")
        return [max(so_far - repaired, 0) for so_far, repaired in enumerate(back.tolist(), 1)]


def _arrivals(random: np.random.Generator, rate: float, horizon: float) -> list[float]:
    """A Poisson process."""
    times: list[float] = np.sort(random.uniform(0, horizon, random.poisson(rate * horizon))).tolist()
    return times


class NodePool:
    """The nodes that a job can draw on: its own and the spares, less those away for repair."""

    def __init__(self, job: Job, gpus_per_node: int, recovery: Recovery) -> None:
        self._job, self._gpus_per_node, self._recovery = job, gpus_per_node, recovery
        self.gpus, self.nodes = job.gpus, math.ceil(job.gpus / gpus_per_node)
        self._elastic_sizes: dict[int, int] = {}
        self._legal: dict[int, bool] = {}

    def gpus_to_run_on(self, away: int) -> int:
        """The GPUs that the job uses with this many nodes away. 0 means that it must wait."""
        missing = away - self._recovery.spares
        if missing <= 0:
            return self.gpus
        if self._recovery.policy != "elastic":
            return 0
        if missing not in self._elastic_sizes:
            self._elastic_sizes[missing] = self._best_size((self.nodes - missing) * self._gpus_per_node)
        return self._elastic_sizes[missing]

    def holds_every_shard(self, lost: set[int], peer_copy: bool) -> bool:
        """Whether a checkpoint in host memory survives the loss of these nodes."""
        return not any(not peer_copy or (node + 1) % self.nodes in lost for node in lost)

    def _best_size(self, available: int) -> int:
        """An elastic job keeps its global batch, so fewer replicas each take more microbatches."""
        job, unit = self._job, fewest_gpus(self._job.workload)
        sizes = range(math.ceil(_SMALLEST_SHARE * job.gpus / unit) * unit, available + 1, unit)
        # Of the sizes that need equally many microbatches, the smallest is as fast, and leaves spares.
        best_first = sorted(sizes, key=lambda gpus: (_microbatches(job, gpus), gpus))
        return next(filter(self._is_legal, best_first), 0)

    def _is_legal(self, gpus: int) -> bool:
        if gpus not in self._legal:
            self._legal[gpus] = False
            with suppress(InputError):
                build_schedule(resized(self._job, gpus))
                self._legal[gpus] = True
        return self._legal[gpus]


def _microbatches(job: Job, gpus: int) -> int:
    return -(-job.microbatches * job.gpus // gpus)


def resized(job: Job, gpus: int) -> Job:
    """The job on fewer GPUs, with its batch padded to fill every replica's last microbatch."""
    batch, replicas = job.workload.batch, job.replicas * gpus // job.gpus
    padded = batch.model_copy(update={"total": _microbatches(job, gpus) * batch.micro * replicas})
    return Job(job.workload.model_copy(update={"batch": padded}), gpus)
