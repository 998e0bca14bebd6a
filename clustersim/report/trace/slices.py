"""Trace events as lines of JSON.

There may be millions, so what is fixed about an operation is encoded once, and only the times are formatted.
"""

import json

from clustersim.ops.collectives import Collective
from clustersim.report.trace.naming import Description
from clustersim.result.rank import RankResult

COMPUTE_TRACK = 7  # the number that PyTorch's profiler gives the default stream

encode = json.JSONEncoder(separators=(",", ":")).encode


def stream_tracks(rank: RankResult) -> dict[str, int]:
    streams = sorted({op.stream for _, op, _, _, _ in rank.totals if isinstance(op, Collective)})
    return {stream: track for track, stream in enumerate(streams, COMPUTE_TRACK + 1)}


def nanoseconds(seconds: float) -> int:
    """Perfetto drops slices that overlap by a rounding error. So round the ends, not the length."""
    return round(seconds * 1e9)


def opening(description: Description, process: int, track: int) -> str:
    """A slice up to its times."""
    name, category, arguments = description
    event = {"ph": "X", "cat": category, "name": name, "pid": process, "tid": track, "args": arguments}
    return encode(event)[:-1]


def timed(opening: str, start: int, end: int) -> str:
    return f'{opening},"ts":{start / 1000:.3f},"dur":{(end - start) / 1000:.3f}}}'


def metadata(process: int, track: int, kind: str, **arguments: object) -> str:
    return encode({"ph": "M", "name": kind, "pid": process, "tid": track, "ts": 0, "args": arguments})
