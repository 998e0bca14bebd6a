"""One rank's trace events, as lines of JSON.

There may be millions, so what is fixed about an operation is encoded once, and only the times are formatted.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel
from clustersim.report.memory_curve import thinned_memory_curve
from clustersim.report.trace.arrows import Arrows
from clustersim.report.trace.naming import Description, describe_collective, describe_kernel, describe_task
from clustersim.report.trace.selection import count_kernels
from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.spec.units import GIB

_PASSES_TRACK = 1
_COMPUTE_TRACK = 7  # the number that PyTorch's profiler gives the default stream
_KERNELS_PER_MEMORY_WINDOW = 8

_encode = json.JSONEncoder(separators=(",", ":")).encode


def rank_events(result: Result, number: int, arrows: Mapping[Collective, Arrows]) -> Iterator[str]:
    rank = result.rank(number)
    streams = sorted({op.stream for _, op, _, _, _ in rank.totals if isinstance(op, Collective)})
    tracks = {stream: track for track, stream in enumerate(streams, _COMPUTE_TRACK + 1)}
    yield _metadata(number, 0, "process_name", name=f"rank {number} (stage {rank.pipeline_rank})")
    yield _metadata(number, 0, "process_sort_index", sort_index=number)
    for name, track in ({"passes": _PASSES_TRACK, "compute": _COMPUTE_TRACK} | tracks).items():
        yield _metadata(number, track, "thread_name", name=name)
        yield _metadata(number, track, "thread_sort_index", sort_index=track)
    yield from _passes(rank, number)
    yield from _kernels(rank, number, tracks, arrows)
    yield from _memory(rank, number, result.step_time_s)


def _passes(rank: RankResult, number: int) -> Iterator[str]:
    for label, start_s, end_s in rank.parts():
        if (start := _nanoseconds(start_s)) < (end := _nanoseconds(end_s)):
            yield _slice(_opening(describe_task(label), number, _PASSES_TRACK), start, end)


def _kernels(
    rank: RankResult, number: int, tracks: Mapping[str, int], arrows: Mapping[Collective, Arrows]
) -> Iterator[str]:
    @cache
    def opening(op: Kernel | Collective) -> str:
        if isinstance(op, Collective):
            (name, category, arguments), track = describe_collective(op), tracks[op.stream]
        else:
            (name, category, arguments), track = describe_kernel(op), _COMPUTE_TRACK
        return _opening((name, category, {"stream": track, **arguments}), number, track)

    arrow_ids = {hand_over: count(end.first_id) for hand_over, end in arrows.items()}
    launched: dict[Collective, float] = {}
    for state, op, start_s, end_s in rank.intervals():
        if state == "compute" and op is not None:
            yield _slice(opening(op), _nanoseconds(start_s), _nanoseconds(end_s))
        elif state == "meeting" and isinstance(op, Collective):
            launched[op] = start_s
        elif state == "transfer" and isinstance(op, Collective):
            # A profiler sees one kernel, from its launch, whether it is waiting for its peers or moving data.
            start, end = _nanoseconds(start_s), _nanoseconds(end_s)
            yield _slice(opening(op), _nanoseconds(launched.pop(op, start_s)), end)
            if op in arrows:
                yield _arrow_end(arrows[op].sends, next(arrow_ids[op]), number, tracks[op.stream], start, end)


def _memory(rank: RankResult, number: int, step_s: float) -> Iterator[str]:
    windows = 1 + count_kernels(rank) // _KERNELS_PER_MEMORY_WINDOW
    for seconds, allocated in thinned_memory_curve(rank, step_s, windows):
        yield (
            f'{{"ph":"C","name":"memory","pid":{number},"tid":0,"ts":{_nanoseconds(seconds) / 1000:.3f},'
            f'"args":{{"allocated_gib":{allocated / GIB:.9g}}}}}'
        )


def _nanoseconds(seconds: float) -> int:
    """Perfetto drops slices that overlap by a rounding error. So round the ends, not the length."""
    return round(seconds * 1e9)


def _opening(description: Description, process: int, track: int) -> str:
    """A slice up to its times."""
    name, category, arguments = description
    event = {"ph": "X", "cat": category, "name": name, "pid": process, "tid": track, "args": arguments}
    return _encode(event)[:-1]


def _slice(opening: str, start: int, end: int) -> str:
    return f'{opening},"ts":{start / 1000:.3f},"dur":{(end - start) / 1000:.3f}}}'


def _arrow_end(sends: bool, arrow: int, process: int, track: int, start: int, end: int) -> str:
    """An arrow runs from where the data leaves to where it has arrived, each just inside its slice."""
    phase, time = ("s", min(start + 1, end)) if sends else ("f", max(end - 1, start))
    place = {"pid": process, "tid": track, "ts": time / 1000}
    return _encode({"ph": phase, "bp": "e", "cat": "hand-over", "name": "hand-over", "id": arrow, **place})


def _metadata(process: int, track: int, kind: str, **arguments: object) -> str:
    return _encode({"ph": "M", "name": kind, "pid": process, "tid": track, "ts": 0, "args": arguments})
