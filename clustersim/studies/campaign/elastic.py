"""An elastic job on fewer GPUs. It keeps its global batch, so some replicas take one microbatch more."""

import math
from contextlib import suppress

from clustersim.plan.schedules import build_schedule
from clustersim.plan.schedules.interleaved import legal_group_sizes
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job, fewest_gpus

_SMALLEST_SHARE = 0.5  # of its GPUs, below which an elastic job waits for repairs


def best_size(job: Job, available: int, legal: dict[int, bool]) -> int:
    """The GPUs to run on, or 0 if too few are left. `legal` remembers which sizes have a schedule."""
    unit = fewest_gpus(job.workload)
    sizes = range(math.ceil(_SMALLEST_SHARE * job.gpus / unit) * unit, available + 1, unit)
    # Of the sizes that need equally many microbatches, the smallest is as fast, and leaves spares.
    for gpus in sorted(sizes, key=lambda gpus: (most_microbatches(job, gpus), gpus)):
        if gpus not in legal:
            legal[gpus] = False
            with suppress(InputError):
                build_schedule(resized(job, gpus))
                legal[gpus] = True
        if legal[gpus]:
            return gpus
    return 0


def most_microbatches(job: Job, gpus: int) -> int:
    return -(-job.microbatches * job.gpus // gpus)


def group_size_of(job: Job) -> int | None:
    """The microbatches that go through a chunk at a time, if the schedule is Megatron's interleaved one."""
    pipeline, ranks = job.workload.pipeline, job.workload.parallel.pipeline
    is_interleaved = pipeline.schedule == "1f1b" and len(job.stages) > ranks
    return pipeline.group_size or ranks if is_interleaved else None


def resized(job: Job, gpus: int, *, regroup: bool = True) -> Job:
    """The job on fewer GPUs, as if every replica were the busiest, for which the others wait.

    Interleaving refuses a short last group. So the groups change size, or else the count is rounded up.
    """
    workload, microbatches = job.workload, most_microbatches(job, gpus)
    pipeline, ranks = workload.pipeline, workload.parallel.pipeline
    if (own := group_size_of(job)) and own not in (legal := legal_group_sizes(ranks, microbatches)):
        if regroup:
            pipeline = pipeline.model_copy(update={"group_size": min(legal, key=lambda n: abs(n - own))})
        else:
            microbatches += ranks - microbatches % own
    replicas = job.replicas * gpus // job.gpus
    batch = workload.batch.model_copy(update={"total": microbatches * workload.batch.micro * replicas})
    return Job(workload.model_copy(update={"batch": batch, "pipeline": pipeline}), gpus)
