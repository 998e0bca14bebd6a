"""A workload on a given number of GPUs, and the sizes that follow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from clustersim.spec import limits
from clustersim.spec.checks import divisors, require_divides, require_multiple
from clustersim.spec.errors import require
from clustersim.spec.stages import Stage, split_layers
from clustersim.spec.workload import Workload


def fewest_gpus(workload: Workload) -> int:
    """The smallest cluster that both the dense and the expert grid tile."""
    parallel = workload.parallel
    expert_grid = parallel.expert * workload.expert_tensor
    return parallel.pipeline * math.lcm(parallel.tensor * parallel.context, expert_grid)


def _sizes_for_batch(workload: Workload) -> Iterator[int]:
    """The GPU counts whose replicas share the global batch evenly."""
    batch, parallel = workload.batch, workload.parallel
    for replicas in divisors((batch.total or 0) // batch.micro):
        gpus = replicas * parallel.tensor * parallel.context * parallel.pipeline
        if gpus % fewest_gpus(workload) == 0 and gpus <= limits.GPUS:
            yield gpus


@dataclass(frozen=True)
class Job:
    workload: Workload
    gpus: int

    def __post_init__(self) -> None:
        workload, parallel = self.workload, self.workload.parallel
        unit = fewest_gpus(workload)
        require(1 <= self.gpus <= limits.GPUS, "gpus", f"must be from 1 to {limits.GPUS}; try {unit}")
        grids = " and of expert x expert_tensor x pipeline" if workload.model.moe else ""
        require_multiple(
            "gpus", self.gpus, f"tensor x context x pipeline{grids}", unit, _sizes_for_batch(workload)
        )
        require_multiple(
            "batch.total",
            self.global_batch,
            f"batch.micro x the {self.replicas} data-parallel replicas",
            workload.batch.micro * self.replicas,
        )
        most = min(limits.MICROBATCHES, limits.STAGE_PASSES // len(self.stages))
        require(
            self.microbatches <= most,
            "batch.total",
            f"makes {self.microbatches} microbatches per step, past the limit of {most}; "
            f"use {most * workload.batch.micro * self.replicas} or less",
        )
        require(
            parallel.order.endswith("pp")
            or parallel.pipeline == 1
            or self.expert_replicas == self.replicas
            or workload.model.moe is None,
            "parallel.order",
            "tp-cp-ep-pp-dp needs as many replicas of the experts as of the rest; try tp-cp-ep-dp-pp",
        )
        shards = math.gcd(self.replicas * parallel.context, self.expert_replicas)
        instances = workload.data_parallel.optimizer_instances
        require_divides("data_parallel.optimizer_instances", instances, "the data-parallel groups", shards)

    @property
    def replicas(self) -> int:
        """The data-parallel size."""
        parallel = self.workload.parallel
        return self.gpus // (parallel.tensor * parallel.context * parallel.pipeline)

    @property
    def expert_replicas(self) -> int:
        parallel = self.workload.parallel
        return self.gpus // (self.workload.expert_tensor * parallel.expert * parallel.pipeline)

    @property
    def global_batch(self) -> int:
        return self.workload.batch.total or self.workload.batch.micro * self.replicas

    @property
    def microbatches(self) -> int:
        return self.global_batch // (self.workload.batch.micro * self.replicas)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return split_layers(self.workload)


def job_for(workload: Workload, gpus: int | None) -> Job:
    """By default on the workload's own GPUs, or else on the fewest that its layout allows."""
    return Job(workload, (workload.cluster.gpus or fewest_gpus(workload)) if gpus is None else gpus)
