"""A campaign's first run as trace events: what the job did, what failed, and what was away for repair."""

import heapq
from collections import Counter
from collections.abc import Iterator

from clustersim.report.trace.events import encode, metadata, opening, timed
from clustersim.studies.campaign.result import CAUSES, CampaignResult
from clustersim.studies.campaign.timeline import KEPT, RunTimeline

_JOB, _CLUSTER = 0, 1  # processes
_ACTIVITY, _FAULTS = 1, 2  # the job's tracks
_NAMES = CAUSES | {
    KEPT: "training",
    "lost_work": "training, lost",
    "checkpoints": "checkpoint",
    "restart": "restart",
}


def about_run(result: CampaignResult) -> dict[str, object]:
    run = result.first_run
    return {
        "workload": result.healthy.workload.name,
        "topology": result.healthy.topology.name,
        "duration_s": run.end_s,
        "goodput": run.goodput,
        "shows_checkpoints": run.shows_checkpoints,
    }


def run_events(run: RunTimeline) -> Iterator[str]:
    for process, name in ((_JOB, "job"), (_CLUSTER, "away for repair")):
        yield metadata(process, 0, "process_name", name=name)
        yield metadata(process, 0, "process_sort_index", sort_index=process)
    for track, name in ((_ACTIVITY, "activity"), (_FAULTS, "failures")):
        yield metadata(_JOB, track, "thread_name", name=name)
    yield from _activity(run)
    for fault in run.log.faults:
        arguments = {"kind": fault.kind} | ({"node": fault.node} if fault.node else {})
        place = {"pid": _JOB, "tid": _FAULTS, "ts": _microseconds(fault.at)}
        yield encode(
            {"ph": "i", "s": "t", "cat": "failure", "name": fault.component, **place, "args": arguments}
        )
    yield from _repairs(run)


def _activity(run: RunTimeline) -> Iterator[str]:
    gpus = None
    for activity, start, end, state, _ in run.phases():
        if state.gpus != gpus:
            yield _counter(_JOB, "GPUs", start, gpus := state.gpus)
        name, arguments = _NAMES[activity], dict[str, object](state._asdict())
        if activity in (KEPT, "lost_work"):
            name += ", with a slow node" * state.slow_node + ", and its checkpoints" * (
                not run.shows_checkpoints
            )
            if state in run.step_time_s:  # a state in which nothing was kept is never timed
                arguments["step_time_s"] = run.step_time_s[state]
        yield from _slice(opening((name, activity, arguments), _JOB, _ACTIVITY), start, end)


def _repairs(run: RunTimeline) -> Iterator[str]:
    """Slices of one track may not overlap, so each takes the track that has been free longest."""
    free_at: list[tuple[float, int]] = []
    changes = Counter({0.0: 0})
    for start, failure, hosts in run.log.repairs:
        end = min(start + failure.repair, run.end_s)
        if free_at and free_at[0][0] <= start:
            _, track = heapq.heappop(free_at)
        else:
            yield metadata(_CLUSTER, track := len(free_at) + 1, "thread_name", name="repair")
        heapq.heappush(free_at, (end, track))
        name = f"{failure.node}: {failure.component}" if failure.node else failure.component
        arguments: dict[str, object] = {"hosts": hosts, "repair_s": failure.repair}
        yield from _slice(opening((name, "repair", arguments), _CLUSTER, track), start, end)
        changes[start] += hosts
        changes[start + failure.repair] -= hosts
    away = 0
    for time in sorted(time for time in changes if time < run.end_s):
        yield _counter(_CLUSTER, "hosts", time, away := away + changes[time])


def _microseconds(seconds: float) -> int:
    """Over months, a double no longer holds nanoseconds, and slices would overlap by their rounding."""
    return round(seconds * 1e6)


def _slice(opened: str, start_s: float, end_s: float) -> Iterator[str]:
    if (start := _microseconds(start_s)) < (end := _microseconds(end_s)):
        yield timed(opened, 1000 * start, 1000 * end)


def _counter(process: int, name: str, seconds: float, value: int) -> str:
    place = {"pid": process, "tid": 0, "ts": _microseconds(seconds)}
    return encode({"ph": "C", "name": name, **place, "args": {"count": value}})
