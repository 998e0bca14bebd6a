"""A single-file trace's events, which say all that the simulator knows, as lines of JSON.

There may be millions, so what is fixed about an operation is encoded once, and only the times are formatted.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

from clustersim.ops.collectives import Collective, Communicator, Kind
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Op
from clustersim.report.subject import rank_name
from clustersim.result.rank import RankResult
from clustersim.result.timeline import Timeline
from clustersim.spec.actions import Action, Overlapped, parts
from clustersim.spec.units import GIB

COMPUTE_TRACK = 7  # the number that PyTorch's profiler gives the default stream

encode = json.JSONEncoder(separators=(",", ":")).encode
PASSES_TRACK = 1
_KERNELS_PER_MEMORY_WINDOW = 8


class Excerpt(NamedTuple):
    """A timeline within a longer trace. What is under way at its `cut_s` is shown to last until `end_s`."""

    offset_s: float = 0.0
    cut_s: float = math.inf
    end_s: float = math.inf

    def nanoseconds(self, seconds: float) -> int:
        return nanoseconds(self.offset_s + (seconds if seconds < self.cut_s else self.end_s))


def stream_tracks(*runs: RankResult) -> dict[str, int]:
    streams = sorted(
        {op.stream for run in runs for _, op, _, _, _ in run.totals if isinstance(op, Collective)}
    )
    return {stream: track for track, stream in enumerate(streams, COMPUTE_TRACK + 1)}


def nanoseconds(seconds: float) -> int:
    """Perfetto drops slices that overlap by a rounding error. So round the ends, not the length."""
    return round(seconds * 1e9)


def opening(description: "Description", process: int, track: int) -> str:
    """A slice up to its times."""
    name, category, arguments = description
    event = {"ph": "X", "cat": category, "name": name, "pid": process, "tid": track, "args": arguments}
    return encode(event)[:-1]


def timed(opening: str, start: int, end: int) -> str:
    return f'{opening},"ts":{start / 1000:.3f},"dur":{(end - start) / 1000:.3f}}}'


def metadata(process: int, track: int, kind: str, **arguments: object) -> str:
    return encode({"ph": "M", "name": kind, "pid": process, "tid": track, "ts": 0, "args": arguments})


Description = tuple[str, str, dict[str, object]]  # a slice's name, category and arguments

# Tools know communication by NCCL's kernel names. NCCL builds all-to-alls and shifts from sends and receives.
NCCL_KERNELS: dict[Kind, str] = {
    "all_reduce": "AllReduce",
    "all_gather": "AllGather",
    "reduce_scatter": "ReduceScatter",
    "broadcast": "Broadcast",
    "all_to_all": "SendRecv",
    "shift": "SendRecv",
    "send_recv": "SendRecv",
}
_HOST_WORK: dict[Kind, tuple[str, str]] = {
    "to_host": ("Memcpy DtoH", "gpu_memcpy"),
    "from_host": ("Memcpy HtoD", "gpu_memcpy"),
    "on_host": ("CPU", "cpu_op"),
}


def describe_kernel(kernel: Kernel | Opaque) -> Description:
    if isinstance(kernel, Opaque):
        return kernel.name, "kernel", {"alone_s": kernel.seconds}
    arguments: dict[str, object] = {"shape": kernel.shape, "bytes": round(kernel.bytes)}
    if kernel.flops:
        arguments["flops"] = round(kernel.flops)
    if kernel.calls > 1:
        arguments["calls"] = kernel.calls
    return kernel.name, "kernel", arguments


def describe_collective(collective: Collective) -> Description:
    kind = collective.kind
    name, category = _HOST_WORK.get(kind) or (f"ncclDevKernel_{NCCL_KERNELS[kind]}", "kernel")
    arguments: dict[str, object] = {
        "collective": kind,
        "group": collective.group,
        "bytes": round(collective.bytes),
    }
    if collective.group == "pp":
        arguments["stages"] = collective.peers
    return f"{name} ({collective.name})", category, arguments


def describe_task(label: Action | Overlapped | str) -> Description:
    if isinstance(label, str):
        return label, "gpu_user_annotation", {}
    name = " + ".join(f"{each.kind}{each.microbatch} (stage {each.stage})" for each in parts(label))
    if isinstance(label, Action):
        return name, "gpu_user_annotation", label._asdict()
    return name, "gpu_user_annotation", {role: each._asdict() for role, each in label._asdict().items()}


def rank_events(result: Timeline, number: int, arrows: Mapping[Collective, "Arrows"]) -> Iterator[str]:
    rank = result.rank(number)
    tracks = stream_tracks(rank)
    yield from track_names(result, number, tracks)
    yield from work_events(rank, number, tracks, arrows, Excerpt())
    if rank.program.resident:
        yield from _memory(rank, number, result.end_s)


def track_names(result: Timeline, number: int, tracks: Mapping[str, int]) -> Iterator[str]:
    yield metadata(number, 0, "process_name", name=rank_name(result, number))
    yield metadata(number, 0, "process_sort_index", sort_index=number)
    for name, track in ({"passes": PASSES_TRACK, "compute": COMPUTE_TRACK, **tracks}).items():
        yield metadata(number, track, "thread_name", name=name)
        yield metadata(number, track, "thread_sort_index", sort_index=track)


def work_events(
    rank: RankResult,
    number: int,
    tracks: Mapping[str, int],
    arrows: Mapping[Collective, "Arrows"],
    excerpt: Excerpt,
) -> Iterator[str]:
    """Its passes, kernels and transfers."""
    at, cut_s = nanoseconds if excerpt == Excerpt() else excerpt.nanoseconds, excerpt.cut_s
    for label, start_s, end_s in rank.parts():
        if (start := at(start_s)) < (end := at(end_s)):
            yield timed(opening(describe_task(label), number, PASSES_TRACK), start, end)

    @cache
    def described(op: Op) -> str:
        if isinstance(op, Collective):
            (name, category, arguments), track = describe_collective(op), tracks[op.stream]
        else:
            (name, category, arguments), track = describe_kernel(op), COMPUTE_TRACK
        return opening((name, category, {"stream": track, **arguments}), number, track)

    arrow_ids = {send: count(end.first_id) for send, end in arrows.items()}
    launched: dict[Collective, float] = {}
    for state, op, start_s, end_s in rank.intervals():
        if state == "compute" and op is not None and start_s < cut_s:
            yield timed(described(op), at(start_s), at(end_s))
        elif state == "meeting" and isinstance(op, Collective):
            launched[op] = start_s
        elif state == "transfer" and isinstance(op, Collective):
            # A profiler sees one kernel, from its launch, whether it is waiting for its peers or moving data.
            start, end = at(start_s), at(end_s)
            if (launched_s := launched.pop(op, start_s)) < cut_s:
                yield timed(described(op), at(launched_s), end)
            if op in arrows:
                yield _arrow_end(arrows[op].sends, next(arrow_ids[op]), number, tracks[op.stream], start, end)


def _memory(rank: RankResult, number: int, step_s: float) -> Iterator[str]:
    windows = 1 + count_kernels(rank) // _KERNELS_PER_MEMORY_WINDOW
    for seconds, allocated in rank.thinned_memory_curve(step_s, windows):
        yield (
            f'{{"ph":"C","name":"memory","pid":{number},"tid":0,"ts":{nanoseconds(seconds) / 1000:.3f},'
            f'"args":{{"allocated_gib":{allocated / GIB:.9g}}}}}'
        )


def _arrow_end(sends: bool, arrow: int, process: int, track: int, start: int, end: int) -> str:
    """An arrow runs from where the data leaves to where it has arrived, each just inside its slice."""
    phase, time = ("s", min(start + 1, end)) if sends else ("f", max(end - 1, start))
    place = {"pid": process, "tid": track, "ts": time / 1000}
    return encode({"ph": phase, "bp": "e", "cat": "p2p", "name": "p2p", "id": arrow, **place})


class Arrows(NamedTuple):
    """One end of the arrows of a p2p transfer. Both ends number them upward from `first_id`."""

    sends: bool
    first_id: int


def find_arrows(timeline: Timeline, ranks: Sequence[int]) -> dict[int, dict[Collective, Arrows]]:
    """Pairs traced senders with traced receivers. The n-th transfer at one end is the n-th at the other."""
    ends: dict[int, dict[Collective, Arrows]] = {rank: {} for rank in ranks}
    peers: dict[tuple[Collective, Communicator], dict[int, int]] = defaultdict(dict)
    for rank in ranks:
        program = timeline.rank(rank).program
        for send in (each for each in program.collectives if each.kind == "send_recv"):
            communicator = program.communicators[send.communicator]
            source, target = communicator.groups[communicator.group_of(rank)].tolist()
            if source == rank:
                peers[send, communicator][source] = target

    next_id = 1
    for (send, _), peer_of in peers.items():
        for sender, receiver in _pair(timeline, peer_of, ranks).items():
            ends[sender][send], ends[receiver][send] = Arrows(True, next_id), Arrows(False, next_id)
            next_id += timeline.rank(sender).program.collectives[send]
    return ends


def _pair(timeline: Timeline, peer_of: dict[int, int], ranks: Sequence[int]) -> dict[int, int]:
    """A sender's real peer if that is traced, or else a rank that has the very same timeline."""
    traced = set(ranks)
    pairs = {sender: peer for sender, peer in peer_of.items() if peer in traced}
    stand_ins = defaultdict(list)
    for rank in sorted(traced - {*pairs.values(), *peer_of}, reverse=True):
        stand_ins[timeline.rank(rank)].append(rank)
    for sender, peer in peer_of.items():
        if sender not in pairs and (alike := stand_ins[timeline.rank(peer)]):
            pairs[sender] = alike.pop()
    return pairs


def count_kernels(rank: RankResult) -> int:
    return sum(spans for state, _, _, spans, _ in rank.totals if state in ("compute", "transfer"))
