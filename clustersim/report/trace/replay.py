"""A replay as a Chrome trace: the traced operations on their own streams, at their new times."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from clustersim.report.trace.events import COMPUTE_TRACK, metadata, nanoseconds, opening, timed
from clustersim.studies.recording.recording import HOST, MAIN, NONE, Work
from clustersim.studies.replay import Replay

_HOST_TRACK, _STEPS_TRACK = 1, 0


def replay_events(found: Replay, worker: int) -> Iterator[str]:
    """A transfer is one kernel from its launch, as a profiler shows it."""
    recording, rank = found.recording, found.recording.workers[worker].rank
    rows = np.flatnonzero(recording.ops["worker"] == worker)
    ops, launched, ends = recording.ops[rows], found.rerun.launched[rows], found.rerun.ends[rows]
    tracks = {
        lane: _HOST_TRACK if lane == HOST else COMPUTE_TRACK + lane
        for lane in np.unique(ops["lane"]).tolist()
    }
    yield metadata(rank, 0, "process_name", name=f"rank {rank}")
    yield metadata(rank, 0, "process_sort_index", sort_index=rank)
    yield metadata(rank, _STEPS_TRACK, "thread_name", name="steps")
    for lane, track in tracks.items():
        yield metadata(
            rank, track, "thread_name", name={MAIN: "compute", HOST: "host"}.get(lane, f"stream {track}")
        )
    for step, start in zip(
        ops["opens"][ops["opens"] != NONE].tolist(), ends[ops["opens"] != NONE], strict=True
    ):
        end = ends[(ops["step"] == step) & ((ops["lane"] == HOST) | recording.is_table)].max()
        described = opening((f"ProfilerStep#{step + 1}", "user_annotation", {}), rank, _STEPS_TRACK)
        yield timed(described, nanoseconds(start), nanoseconds(end))

    @cache
    def described_as(name: int, lane: int, work: int) -> str:
        if lane == HOST:
            return opening(("host", "cpu_op", {"before": recording.names[name]}), rank, tracks[lane])
        category = "gpu_memcpy" if work == Work.HOST_COPY else "kernel"
        return opening((recording.names[name], category, {"stream": tracks[lane]}), rank, tracks[lane])

    for kind, start, end in zip(
        ops[["name", "lane", "work"]].tolist(), launched.tolist(), ends.tolist(), strict=True
    ):
        if nanoseconds(end) > nanoseconds(start):
            yield timed(described_as(*kind), nanoseconds(start), nanoseconds(end))
