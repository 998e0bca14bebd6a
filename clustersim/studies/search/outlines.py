"""Each job's outline, drawn from schedules with few microbatches and shared with jobs of other shapes."""

from collections.abc import Hashable

from clustersim.plan.outline import Outline, draw_outline, spare_periods
from clustersim.plan.schedules import build_schedule
from clustersim.spec.job import Job
from clustersim.studies.search.memo import Memo


def outline_of(job: Job, memo: Memo) -> Outline:
    """Raises InputError if the schedule cannot run that many microbatches."""
    ranks, spare = job.workload.parallel.pipeline, spare_periods(job)

    def drawn(microbatches: int) -> Outline:
        return memo.of((_schedule_key(job), microbatches), _draw, job, microbatches)

    if spare < 2:
        return drawn(job.microbatches)
    shortest = job.microbatches - spare * ranks
    short, longer = drawn(shortest), drawn(shortest + ranks)
    return memo.of((_schedule_key(job), job.microbatches), short.extended, longer, spare)


def _schedule_key(job: Job) -> Hashable:
    pipeline, ranks = job.workload.pipeline, job.workload.parallel.pipeline
    sends = pipeline.overlap, pipeline.overlap_warmup
    return pipeline.schedule, ranks, len(job.stages), pipeline.group_size, sends, job.workload.overlap.experts


def _draw(job: Job, microbatches: int) -> Outline:
    batch = job.workload.batch.model_copy(
        update={"total": job.global_batch // job.microbatches * microbatches}
    )
    shortened = Job(job.workload.model_copy(update={"batch": batch}), job.gpus)
    return draw_outline(build_schedule(shortened), len(job.stages))
