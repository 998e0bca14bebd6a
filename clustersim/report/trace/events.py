"""One rank's events in a single-file trace, which says all that the simulator knows."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel
from clustersim.report.memory_curve import thinned_memory_curve
from clustersim.report.trace.arrows import Arrows
from clustersim.report.trace.naming import describe_collective, describe_kernel, describe_task
from clustersim.report.trace.selection import count_kernels
from clustersim.report.trace.slices import (
    COMPUTE_TRACK,
    encode,
    metadata,
    nanoseconds,
    opening,
    stream_tracks,
    timed,
)
from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.spec.units import GIB

_PASSES_TRACK = 1
_KERNELS_PER_MEMORY_WINDOW = 8


def rank_events(result: Result, number: int, arrows: Mapping[Collective, Arrows]) -> Iterator[str]:
    rank = result.rank(number)
    tracks = stream_tracks(rank)
    yield metadata(number, 0, "process_name", name=f"rank {number} (stage {rank.pipeline_rank})")
    yield metadata(number, 0, "process_sort_index", sort_index=number)
    for name, track in ({"passes": _PASSES_TRACK, "compute": COMPUTE_TRACK} | tracks).items():
        yield metadata(number, track, "thread_name", name=name)
        yield metadata(number, track, "thread_sort_index", sort_index=track)
    yield from _passes(rank, number)
    yield from _kernels(rank, number, tracks, arrows)
    yield from _memory(rank, number, result.step_time_s)


def _passes(rank: RankResult, number: int) -> Iterator[str]:
    for label, start_s, end_s in rank.parts():
        if (start := nanoseconds(start_s)) < (end := nanoseconds(end_s)):
            yield timed(opening(describe_task(label), number, _PASSES_TRACK), start, end)


def _kernels(
    rank: RankResult, number: int, tracks: Mapping[str, int], arrows: Mapping[Collective, Arrows]
) -> Iterator[str]:
    @cache
    def described(op: Kernel | Collective) -> str:
        if isinstance(op, Collective):
            (name, category, arguments), track = describe_collective(op), tracks[op.stream]
        else:
            (name, category, arguments), track = describe_kernel(op), COMPUTE_TRACK
        return opening((name, category, {"stream": track, **arguments}), number, track)

    arrow_ids = {hand_over: count(end.first_id) for hand_over, end in arrows.items()}
    launched: dict[Collective, float] = {}
    for state, op, start_s, end_s in rank.intervals():
        if state == "compute" and op is not None:
            yield timed(described(op), nanoseconds(start_s), nanoseconds(end_s))
        elif state == "meeting" and isinstance(op, Collective):
            launched[op] = start_s
        elif state == "transfer" and isinstance(op, Collective):
            # A profiler sees one kernel, from its launch, whether it is waiting for its peers or moving data.
            start, end = nanoseconds(start_s), nanoseconds(end_s)
            yield timed(described(op), nanoseconds(launched.pop(op, start_s)), end)
            if op in arrows:
                yield _arrow_end(arrows[op].sends, next(arrow_ids[op]), number, tracks[op.stream], start, end)


def _memory(rank: RankResult, number: int, step_s: float) -> Iterator[str]:
    windows = 1 + count_kernels(rank) // _KERNELS_PER_MEMORY_WINDOW
    for seconds, allocated in thinned_memory_curve(rank, step_s, windows):
        yield (
            f'{{"ph":"C","name":"memory","pid":{number},"tid":0,"ts":{nanoseconds(seconds) / 1000:.3f},'
            f'"args":{{"allocated_gib":{allocated / GIB:.9g}}}}}'
        )


def _arrow_end(sends: bool, arrow: int, process: int, track: int, start: int, end: int) -> str:
    """An arrow runs from where the data leaves to where it has arrived, each just inside its slice."""
    phase, time = ("s", min(start + 1, end)) if sends else ("f", max(end - 1, start))
    place = {"pid": process, "tid": track, "ts": time / 1000}
    return encode({"ph": phase, "bp": "e", "cat": "hand-over", "name": "hand-over", "id": arrow, **place})
