"""Measurements from a real job's traces: its collectives, and if the job is known, its step."""

from collections import Counter, defaultdict
from statistics import median

import numpy as np

from clustersim.formats.timings import CollectiveTiming, StepTiming, Timings
from clustersim.formats.timings.records import Origin
from clustersim.spec.errors import InputError
from clustersim.spec.job import job_for
from clustersim.spec.workload import Workload
from clustersim.studies.diagnosis.causes import mended
from clustersim.studies.diagnosis.diagnose import faults_in
from clustersim.studies.recording.programs import rerun
from clustersim.studies.recording.reading import read_traces
from clustersim.studies.recording.recording import Recording

_AS_NCCL_TESTS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


def add_traces(timings: Timings, path: str, workload: Workload | None) -> None:
    """Slow GPUs, NICs and hosts are healed first, or every later prediction would inherit them."""
    traces = read_traces(path)
    recording, faults, origin = traces.recording, faults_in(traces)[0], Origin(traces.name)
    seconds = mended(recording, faults)
    timings.warnings += (f"{path}: {each}" for each in (*traces.warnings, *recording.warnings))
    timings.warnings += (f"{path}: fitted without its {each.cause}: {each.evidence}" for each in faults)
    timings.collectives += (found := _collectives(recording, recording.transfer_seconds(seconds), origin))
    if workload:
        gpus = workload.cluster.gpus if recording.is_table else recording.world_size
        traces.require_gpus(gpus := job_for(workload, gpus).gpus)
        step_s = recording.measured_step_time_s
        if faults:
            step_s *= (
                rerun(recording, seconds).step_time_s / rerun(recording, recording.ops["seconds"]).step_time_s
            )
        timings.steps.append(StepTiming(workload, gpus, step_s, origin=origin))
    elif not found:
        problem = (
            "has no collective of known size whose members are all traced; name the traced job to fit "
            "its step"
        )
        raise InputError("workload", problem, path)


def _collectives(recording: Recording, seconds: np.ndarray, origin: Origin) -> list[CollectiveTiming]:
    """Each group's fastest of a size, since other traffic slows some; and of like groups, the median."""
    host_of = {each.rank: each.place.host for each in recording.workers}
    members = np.bincount(recording.ops["transfer"] + 1, minlength=len(seconds) + 1)[1:].tolist()
    best: dict[tuple[str, int, int, float], dict[tuple[int, ...], float]] = defaultdict(dict)
    for each, traced, time in zip(recording.transfers, members, seconds.tolist(), strict=True):
        if (
            each.kind in _AS_NCCL_TESTS
            and each.bytes
            and time
            and traced == len(each.ranks) > 1
            and not each.shares
        ):
            per_host = Counter(host_of[rank] for rank in each.ranks)
            if len(set(per_host.values())) == 1:
                own = best[str(each.kind), traced, len(per_host), each.bytes]
                own[each.ranks] = min(time, own.get(each.ranks, time))
    return [CollectiveTiming(*shape, median(own.values()), origin) for shape, own in best.items()]
