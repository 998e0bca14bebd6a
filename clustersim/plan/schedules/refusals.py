"""A schedule thinks in microbatches, but the user sets the global batch. This error translates."""

from clustersim.spec.errors import InputError
from clustersim.spec.job import Job


def wrong_microbatch_count(job: Job, rule: str, *counts_that_work: int) -> InputError:
    sequences = job.global_batch // job.microbatches
    totals = " or ".join(str(count * sequences) for count in counts_that_work)
    noun = "microbatch" if job.microbatches == 1 else "microbatches"
    return InputError(
        "batch.total",
        f"{job.global_batch} makes {job.microbatches} {noun} per step, but {rule}; try {totals}",
    )
