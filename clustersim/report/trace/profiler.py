"""One rank's file as PyTorch's profiler writes it, with nothing that a profiler could not know."""

from collections.abc import Iterator
from functools import cache

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel
from clustersim.report.trace.naming import describe_task
from clustersim.report.trace.process_groups import ProcessGroups
from clustersim.report.trace.profiler_naming import profile_collective, profile_copy, profile_kernel
from clustersim.report.trace.slices import COMPUTE_TRACK, metadata, nanoseconds, opening, stream_tracks, timed
from clustersim.result.rank import RankResult
from clustersim.result.result import Result

_FIRST_HOST_PID = 100_000  # clear of the devices' numbers, which are process ids too
_LEAD = 2000  # nanoseconds from the start of the step on the host, so that the first launch falls within it


def profiler_header(result: Result, groups: ProcessGroups, number: int) -> dict[str, object]:
    (node, device), gpu = groups.place(number), result.rank(number).device
    config = [
        {"pg_name": name, "pg_desc": what, "backend_config": "cuda:nccl", "pg_size": len(who), "ranks": who}
        for name, what, who in groups.of_rank(number)
    ]
    distributed = {"backend": "nccl", "rank": number, "world_size": result.gpus}
    return {
        "deviceProperties": [{"id": device, "name": gpu.name, "numSms": gpu.sms}],
        "distributedInfo": distributed | {"pg_count": len(config), "pg_config": config},
        "host_name": f"node{node}",
    }


def profiler_events(result: Result, groups: ProcessGroups, number: int) -> Iterator[str]:
    rank, host, (_, device) = result.rank(number), _FIRST_HOST_PID + number, groups.place(number)
    tracks = stream_tracks(rank)
    yield metadata(host, 0, "process_name", name="python")
    yield metadata(device, 0, "process_name", name="python")
    yield metadata(device, 0, "process_labels", labels=f"GPU {device}")
    for track in COMPUTE_TRACK, *tracks.values():
        yield metadata(device, track, "thread_name", name=f"stream {track}")
    step = opening(("ProfilerStep#1", "user_annotation", {}), host, host)
    yield timed(step, 0, _clock(result.step_time_s))
    for label, start_s, end_s in rank.parts():
        if (start := _clock(start_s)) < (end := _clock(end_s)):
            name, category, _ = describe_task(label)
            yield timed(opening((name, category, {}), device, COMPUTE_TRACK), start, end)

    @cache
    def openings(op: Kernel | Collective) -> tuple[str, str]:
        """A launch and its kernel, each with its arguments left open for their correlation."""
        if not isinstance(op, Collective):
            name, category, arguments = profile_kernel(op)
        elif op.group == "self":
            name, category, arguments = profile_copy(op)
        else:
            group, precision = groups.running(op, number), result.workload.precision
            name, category, arguments = profile_collective(op, group, number, precision)
        track = tracks[op.stream] if isinstance(op, Collective) else COMPUTE_TRACK
        call = "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync"
        launch = opening((call, "cuda_runtime", {}), host, host)
        kernel = opening((name, category, {"device": device, "stream": track, **arguments}), device, track)
        return launch[:-1], kernel[:-1]

    for correlation, (op, start, end) in enumerate(_on_the_gpu(rank), 1):
        launch, kernel = openings(op)
        # A timeline has no host clock, so this is the last whole microsecond in which the launch could be.
        yield f'{launch}"correlation":{correlation}}},"ts":{start // 1000 - 1},"dur":1}}'
        yield timed(f'{kernel},"correlation":{correlation}}}', start, end)


def _on_the_gpu(rank: RankResult) -> Iterator[tuple[Kernel | Collective, int, int]]:
    """A collective is one kernel, from its launch, whether it is waiting for its peers or moving data."""
    launched: dict[Kernel | Collective, float] = {}
    for state, op, start_s, end_s in rank.intervals():
        if op is None or (isinstance(op, Collective) and op.kind == "on_host"):
            continue
        if state == "compute":
            yield op, _clock(start_s), _clock(end_s)
        elif state == "meeting":
            launched[op] = start_s
        elif state == "transfer":
            yield op, _clock(launched.pop(op, start_s)), _clock(end_s)


def _clock(seconds: float) -> int:
    return _LEAD + nanoseconds(seconds)
