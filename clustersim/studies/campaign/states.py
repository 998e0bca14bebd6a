"""The job on a degraded cluster: the sizes that it can shrink to, and the step in each state."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from clustersim.hardware.placement import place
from clustersim.plan.grid import Grid
from clustersim.plan.schedules import build_schedule
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError
from clustersim.spec.faults import Faults
from clustersim.spec.job import Job, fewest_gpus
from clustersim.spec.topology import Topology
from clustersim.studies.campaign.work import State

SMALLEST_SHARE = 0.5  # of its GPUs, below which an elastic job waits for repairs


class Sizes:
    """The sizes of an elastic job. The global batch stays, so fewer replicas each take more microbatches."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[int, int] = {}
        self._runs_on: dict[int, bool] = {}

    def within(self, available: int) -> int:
        """The GPUs that the job would use out of these, or 0 if it cannot run."""
        if available not in self._known:
            self._known[available] = self._choose(available)
        return self._known[available]

    def _choose(self, available: int) -> int:
        job, unit = self._job, fewest_gpus(self._job.workload)
        sizes = range(math.ceil(SMALLEST_SHARE * job.gpus / unit) * unit, available + 1, unit)
        # Of the sizes that need equally many microbatches, the smallest is as fast, and leaves spares.
        best_first = sorted(sizes, key=lambda gpus: (_microbatches(job, gpus), gpus))
        return next(filter(self._is_legal, best_first), 0)

    def _is_legal(self, gpus: int) -> bool:
        if gpus not in self._runs_on:
            self._runs_on[gpus] = False
            with suppress(InputError):
                build_schedule(resized(self._job, gpus))
                self._runs_on[gpus] = True
        return self._runs_on[gpus]


def _microbatches(job: Job, gpus: int) -> int:
    return -(-job.microbatches * job.gpus // gpus)


def resized(job: Job, gpus: int) -> Job:
    """The job on fewer GPUs, with its batch padded to fill every replica's last microbatch."""
    batch, replicas = job.workload.batch, job.replicas * gpus // job.gpus
    padded = batch.model_copy(update={"total": _microbatches(job, gpus) * batch.micro * replicas})
    return Job(job.workload.model_copy(update={"batch": padded}), gpus)


@dataclass(frozen=True)
class Step:
    """A training step in one state of the cluster."""

    gpus: int
    slow_node: bool
    microbatches: int
    step_time_s: float
    fits: bool


def simulate_state(job: Job, topology: Topology, speed: float, stage: int, seed: int, state: State) -> Step:
    """A slow node runs at `speed`, and holds the first rank of that pipeline `stage`."""
    job, faults = resized(job, state.gpus), Faults()
    if state.slow_node:
        grid = Grid(job)
        node = place(topology, grid.turns(topology.placement.order), seed) // topology.node.gpus
        ranks = np.flatnonzero(node == node[grid.ranks_at(stage)[0]])
        faults = Faults(slow_gpus=dict.fromkeys(ranks.tolist(), speed))
    result = simulate(job.workload, topology, gpus=job.gpus, faults=faults, seed=seed)
    return Step(state.gpus, state.slow_node, job.microbatches, result.step_time_s, result.fits)
