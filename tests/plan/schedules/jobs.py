"""Small jobs in which only the pipeline matters."""

from clustersim.plan.schedules import build_schedule
from clustersim.spec.actions import Action, Overlapped, parse_row, parts
from clustersim.spec.job import Job
from clustersim.spec.workload import Workload


def pipeline_job(schedule, ranks, microbatches, *, combined=False, data_parallel=None, **pipeline):
    """Two replicas and two sequences per microbatch, so batch.total is four times the microbatches."""
    if rows := pipeline.get("actions"):
        layers = 1 + max(action.stage for row in rows for entry in parse_row(row) for action in parts(entry))
    else:
        layers = 2 * ranks * pipeline.get("chunks", 1)
    settings = {
        "model": {"layers": layers, "hidden": 64, "heads": 4, "vocab": 128, "moe": {"experts": 4}},
        "batch": {"sequence": 16, "micro": 2, "total": 4 * microbatches},
        "parallel": {"pipeline": ranks, "expert": 2},
        "pipeline": {"schedule": schedule, **pipeline},
        "data_parallel": data_parallel or {},
        "overlap": {"experts": combined},
    }
    return Job(Workload.from_dict(settings), gpus=2 * ranks)


def schedule_of(*args, **settings):
    return build_schedule(pipeline_job(*args, **settings))


def passes_of(schedule):
    return [[entry for entry in rank if isinstance(entry, Action | Overlapped)] for rank in schedule.ranks]
