"""One rank's file as PyTorch's profiler writes it, with nothing that a profiler could not know."""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from clustersim.engine.inputs import Processor
from clustersim.hardware.kernels import issue_seconds
from clustersim.ops.collectives import HOST_KINDS, Collective, Communicator, Kind
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, Opaque
from clustersim.ops.steps import Op, RankProgram
from clustersim.report.trace.events import (
    COMPUTE_TRACK,
    NCCL_KERNELS,
    Description,
    describe_task,
    metadata,
    nanoseconds,
    opening,
    stream_tracks,
    timed,
)
from clustersim.result.host import Awaited, Synced, host_calls
from clustersim.result.timeline import Timeline
from clustersim.spec.number_formats import DTYPE_BYTES, Dtype
from clustersim.spec.training import Precision

# As Megatron-LM's parallel_state.py describes them.
_DESCRIPTIONS: dict[str, str] = {
    "world": "default_pg",
    "tp": "TENSOR_MODEL_PARALLEL_GROUP",
    "cp": "CONTEXT_PARALLEL_GROUP",
    "tp_cp": "TENSOR_AND_CONTEXT_PARALLEL_GROUP",
    "ep": "EXPERT_MODEL_PARALLEL_GROUP",
    "expert_tp": "EXPERT_TENSOR_PARALLEL_GROUP",
    "expert_tp_ep": "EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP",
    "dp_cp": "DATA_PARALLEL_GROUP_WITH_CP",
    "dp_shard": "INTRA_PARTIAL_DATA_PARALLEL_GROUP_WITH_CP",
    "dp_across": "INTER_PARTIAL_DATA_PARALLEL_GROUP",
    "expert_dp": "EXPERT_DATA_PARALLEL_GROUP",
    "expert_dp_shard": "INTRA_PARTIAL_EXPERT_DATA_PARALLEL_GROUP",
    "expert_dp_across": "INTER_PARTIAL_EXPERT_DATA_PARALLEL_GROUP",
    "pp": "PIPELINE_MODEL_PARALLEL_GROUP",
    "model": "MODEL_PARALLEL_GROUP",
}


_FIRST_HOST_PID = 100_000  # clear of the devices' numbers, which are process ids too
_LEAD = 2000  # nanoseconds from the start of the step on the host, so that the first launch falls within it
# Typical launches, so that a grid tells as much about a shape as a real one: nothing about a GEMM's k.
_TILE = 128
_BYTES_PER_BLOCK = 8192
_BLOCK = [256, 1, 1]

_COLLECTIVE_NAMES: dict[Kind, str] = {
    "all_reduce": "allreduce",
    "all_gather": "_allgather_base",
    "reduce_scatter": "_reduce_scatter_base",
    "broadcast": "broadcast",
    "all_to_all": "all_to_allv",
    "shift": "coalesced",
}
_DTYPE_NAMES: dict[Dtype, str] = {"bf16": "BFloat16", "fp16": "Half", "fp32": "Float"}
_COPIES: dict[Kind, str] = {
    "to_host": "Memcpy DtoH (Device -> Pinned)",
    "from_host": "Memcpy HtoD (Pinned -> Device)",
}
_RANKS_LISTED = 30  # kTruncatLength in PyTorch's torch/csrc/profiler/util.cpp


class ProcessGroup(NamedTuple):
    name: str
    description: str
    ranks: list[int]


class ProcessGroups:
    """The ranks as torch.distributed sees them: numbered process groups, and each one's host and device."""

    def __init__(self, timeline: Timeline) -> None:
        self._programs, self._gpu_of = timeline.internals.programs, timeline.internals.gpu_of_rank
        self._node_of = timeline.internals.network_use.network.node_of
        self._routed = {each.communicator: each for each in timeline.internals.network_use.routed}
        self._world = Communicator("world", np.arange(timeline.ranks)[np.newaxis])
        used = {
            self._communicator(program, each): each.communicator
            for program in self._programs.distinct
            for each in program.collectives
            if each.kind not in HOST_KINDS
        }
        # PyTorch names groups by counting them as they are made, and the world comes first.
        listed = dict.fromkeys([self._world, *sorted(used, key=used.__getitem__)])
        self._first_names = dict(
            zip(listed, accumulate((len(each.groups) for each in listed), initial=0), strict=False)
        )

    def of_rank(self, rank: int) -> list[ProcessGroup]:
        return [self._holding(rank, each) for each in self._first_names if rank in each.groups]

    def running(self, collective: Collective, rank: int) -> ProcessGroup:
        return self._holding(rank, self._communicator(self._programs.at(rank), collective))

    def pair(self, send: Collective, rank: int) -> list[int]:
        """The sender and the receiver."""
        communicator = self._programs.at(rank).communicators[send.communicator]
        return list(map(int, communicator.groups[communicator.group_of(rank)]))

    def sms(self, collective: Collective, rank: int) -> int:
        communicator = self._programs.at(rank).communicators[collective.communicator]
        runs = self._routed[communicator].runs_of(communicator.group_of(rank))
        return next(algorithm.sms for each, algorithm, _ in runs if each == collective)

    def place(self, rank: int) -> tuple[int, int]:
        """The rank's node, and its GPU's number within that node."""
        gpu = self._gpu_of[rank]
        node = self._node_of[gpu]
        return int(node), int(np.count_nonzero(self._node_of[:gpu] == node))

    def _communicator(self, program: RankProgram, collective: Collective) -> Communicator:
        """Megatron sends in the group of the whole pipeline."""
        is_pipeline_send = (collective.group, collective.kind) == ("pp", "send_recv")
        found = program.communicators[("pp", ()) if is_pipeline_send else collective.communicator]
        return self._world if found.label == "world" and found.groups.size == len(self._gpu_of) else found

    def _holding(self, rank: int, communicator: Communicator) -> ProcessGroup:
        row, description = communicator.group_of(rank), _DESCRIPTIONS.get(communicator.label, "undefined")
        return ProcessGroup(
            str(self._first_names[communicator] + row), description, communicator.groups[row].tolist()
        )


def profiler_header(result: Timeline, groups: ProcessGroups, number: int) -> dict[str, object]:
    (node, device), gpu = groups.place(number), result.rank(number).device
    config = [
        {"pg_name": name, "pg_desc": what, "backend_config": "cuda:nccl", "pg_size": len(who), "ranks": who}
        for name, what, who in groups.of_rank(number)
    ]
    distributed = {"backend": "nccl", "rank": number, "world_size": result.ranks}
    return {
        "deviceProperties": [{"id": device, "name": gpu.name, "numSms": gpu.sms}],
        "distributedInfo": distributed | {"pg_count": len(config), "pg_config": config},
        "host_name": f"node{node}",
    }


def profiler_events(
    result: Timeline, groups: ProcessGroups, number: int, precision: Precision
) -> Iterator[str]:
    rank, host, (_, device) = result.rank(number), _FIRST_HOST_PID + number, groups.place(number)
    tracks = stream_tracks(rank)
    yield metadata(host, 0, "process_name", name="python")
    yield metadata(device, 0, "process_name", name="python")
    yield metadata(device, 0, "process_labels", labels=f"GPU {device}")
    for track in COMPUTE_TRACK, *tracks.values():
        yield metadata(device, track, "thread_name", name=f"stream {track}")
    yield timed(opening(("ProfilerStep#1", "user_annotation", {}), host, host), 0, _clock(rank.end_s))
    for label, start_s, end_s in rank.parts():
        if (start := _clock(start_s)) < (end := _clock(end_s)):
            name, category, _ = describe_task(label)
            yield timed(opening((name, category, {}), device, COMPUTE_TRACK), start, end)

    @cache
    def kernel(op: Op) -> tuple[str, int, str]:
        """The call that launches it, its stream, and itself with its arguments left open."""
        if not isinstance(op, Collective):
            name, category, arguments = profile_kernel(op)
        elif op.kind in HOST_KINDS:
            name, category, arguments = profile_copy(op)
        else:
            name, category, arguments = profile_collective(op, groups, number, precision)
        track = tracks[op.stream] if isinstance(op, Collective) else COMPUTE_TRACK
        described = opening((name, category, {"device": device, "stream": track, **arguments}), device, track)
        return "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync", track, described[:-1]

    calls, launches = _Calls(host, device), list[tuple[int, int] | None]()
    issue = (
        partial(issue_seconds, result.topology.node.host) if result.internals.counts_host else Processor.issue
    )
    for call in host_calls(rank, cache(issue)):
        if isinstance(call, Synced):
            yield from calls.sync(call.device, _clock(call.start_s), _clock(call.end_s))
        elif isinstance(call, Awaited):
            if awaited := launches[call.launch]:
                yield from calls.wait(COMPUTE_TRACK, *awaited, _clock(call.issued_s))
        elif isinstance(call.op, Collective) and call.op.kind == "on_host":  # the host's own work
            yield from calls.sync(True, _clock(call.issued_s), _clock(call.start_s))
            calls.time = _clock(call.end_s) - 2
            launches.append(None)
        else:
            (name, track, described), issued = kernel(call.op), _clock(call.issued_s) - 1
            if track != COMPUTE_TRACK:
                yield calls.call("cudaEventRecord", issued)
                yield from calls.wait(track, COMPUTE_TRACK, calls.correlation, issued)
            yield calls.call(name, issued)
            yield timed(
                f'{described},"correlation":{calls.correlation}}}', _clock(call.start_s), _clock(call.end_s)
            )
            if track != COMPUTE_TRACK:
                yield calls.call("cudaEventRecord", issued)
            launches.append((track, calls.correlation))
    yield from calls.sync(True, calls.time, _clock(rank.end_s))


class _Calls:
    """The host's calls to CUDA, each with a correlation, and what `enable_cuda_sync_events` records of
    them."""

    def __init__(self, host: int, device: int) -> None:
        self._opening = cache(lambda name: opening((name, "cuda_runtime", {}), host, host)[:-1])
        self._device, self.correlation, self.time = device, 0, 0

    def call(self, name: str, start: int, end: int = 0) -> str:
        start = max(start, self.time)
        self.correlation, self.time = self.correlation + 1, max(start, end)
        return timed(f'{self._opening(name)}"correlation":{self.correlation}}}', start, self.time)

    def wait(self, stream: int, other: int, record: int, time: int) -> Iterator[str]:
        yield self.call("cudaStreamWaitEvent", time - 1)
        awaited = {"wait_on_stream": other, "wait_on_cuda_event_record_corr_id": record}
        yield self._recorded("Stream Wait Event", stream, self.time, awaited)

    def sync(self, device: bool, start: int, end: int) -> Iterator[str]:
        yield self.call("cudaDeviceSynchronize" if device else "cudaStreamSynchronize", start, end)
        if not device:
            yield self._recorded("Stream Sync", COMPUTE_TRACK, self.time, {})

    def _recorded(self, kind: str, stream: int, time: int, more: dict[str, int]) -> str:
        arguments = {"cuda_sync_kind": kind, **more, "stream": stream, "correlation": self.correlation}
        return timed(
            opening((kind, "cuda_sync", {**arguments, "device": self._device}), self._device, stream),
            time,
            time,
        )


def _clock(seconds: float) -> int:
    return _LEAD + nanoseconds(seconds)


def profile_kernel(kernel: Kernel | Opaque) -> Description:
    if isinstance(kernel, Opaque):
        return kernel.name, "kernel", {"grid": [math.ceil(kernel.seconds * 1e6), 1, 1], "block": _BLOCK}
    if isinstance(kernel, Gemm):
        name = f"gemm_{kernel.dtype}_{kernel.out_dtype}_{kernel.layout.lower()}"
        grid = [math.ceil(kernel.m / _TILE), math.ceil(kernel.n / _TILE), kernel.batch]
    elif isinstance(kernel, Attention):
        name = "flash_bwd_kernel" if kernel.backward else "flash_fwd_kernel"
        grid = [math.ceil(kernel.queries / _TILE), kernel.batch, kernel.heads]
    else:
        family = ["elementwise"] * isinstance(kernel, Elementwise)
        name = "_".join([*family, *kernel.name.removesuffix(" (recompute)").split(), "kernel"])
        grid = [math.ceil(kernel.bytes / _BYTES_PER_BLOCK), 1, 1]
    return name, "kernel", {"grid": grid, "block": _BLOCK}


def profile_copy(copy: Collective) -> Description:
    return _COPIES[copy.kind], "gpu_memcpy", {"bytes": round(copy.bytes)}


def profile_collective(
    collective: Collective, groups: ProcessGroups, rank: int, precision: Precision
) -> Description:
    group = groups.running(collective, rank)
    reduces_gradients = collective.axis == "data" and collective.kind != "all_gather"
    dtype = precision.gradient_dtype if reduces_gradients else precision.dtype
    position, peer = group.ranks.index(rank), dict[str, int]()
    if collective.kind != "send_recv":
        name = _COLLECTIVE_NAMES[collective.kind]
    else:
        source, target = groups.pair(collective, rank)
        name, peer = ("send", {"Dst Rank": target}) if rank == source else ("recv", {"Src Rank": source})
    given, taken = _message_bytes(collective, len(group.ranks), position)
    arguments: dict[str, object] = {
        "grid": [groups.sms(collective, rank), 1, 1],  # a block for each channel
        "Collective name": name,
        "In msg nelems": math.ceil(given / DTYPE_BYTES[dtype]),
        "Out msg nelems": math.ceil(taken / DTYPE_BYTES[dtype]),
        "Group size": len(group.ranks),
        "dtype": _DTYPE_NAMES[dtype],
        "In split size": "[]",
        "Out split size": "[]",
        "Process Group Name": group.name,
        "Process Group Description": group.description,
        "Process Group Ranks": _listed(group.ranks),
        **peer,
    }
    return f"ncclDevKernel_{NCCL_KERNELS[collective.kind]}", "kernel", arguments


def _message_bytes(collective: Collective, members: int, position: int) -> tuple[float, float]:
    """The sizes of one member's input and output."""
    whole = collective.bytes
    if collective.kind == "all_gather":
        return whole / members, whole
    if collective.kind == "reduce_scatter":
        return whole, whole / members
    own = whole * members * collective.shares[position] if collective.shares else whole
    return (own, whole) if collective.combine else (whole, own)


def _listed(ranks: list[int]) -> str:
    shown = ranks if len(ranks) <= _RANKS_LISTED else [*ranks[: _RANKS_LISTED - 1], "...", ranks[-1]]
    return f"[{', '.join(map(str, shown))}]"
