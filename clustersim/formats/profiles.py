"""One rank's trace from PyTorch's profiler, reduced to columns: what its GPU ran and what its host called.

The keys are those of libkineto/src/output_json.cpp in pytorch/kineto.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from clustersim.formats.cells import title_of
from clustersim.formats.trace_files import EXPORT_AGAIN, read_trace
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.fields import whole_number

Rows = NDArray[Any]

# Times are seconds from the profile's origin. Names, grids and messages are places in its lists.
GPU_OP = np.dtype(
    [("start", "f8"), ("end", "f8"), ("correlation", "i8"), ("is_kernel", "?")]
    + [(name, "i4") for name in ("name", "grid", "stream", "message")]
)
HOST_CALL = np.dtype([("start", "f8"), ("end", "f8"), ("correlation", "i8"), ("kind", "i1")])
NO_MESSAGE = -1


class Call(IntEnum):
    LAUNCH = 0
    COPY = 1  # a launch that may also wait for its stream
    WAIT_EVENT = 2  # it makes a stream wait, and not the host
    SYNC = 3  # of a stream or an event
    SYNC_DEVICE = 4
    OTHER = 5


_CALLS = {
    Call.WAIT_EVENT: "StreamWaitEvent",
    Call.SYNC_DEVICE: r"(Device|Ctx)Synchronize|(cuda|hip)Free$",
    Call.SYNC: "Synchronize",
    Call.COPY: "Memcpy",
}
# Older releases of Kineto have the second spellings.
_CATEGORIES = {
    "kernel": ("kernel",),
    "copy": ("gpu_memcpy", "gpu_memset", "memcpy", "memset"),
    "call": ("cuda_runtime", "cuda_driver", "runtime"),
    "host": ("user_annotation", "cpu_op", "operator"),
    "sync": ("cuda_sync",),
}
_ELEMENT_BYTES = {"double": 8, "long": 8, "long_int": 8, "float": 4, "int": 4, "short": 2}
_ELEMENT_BYTES |= dict.fromkeys(("bfloat16", "half", "c10_bfloat16", "c10_half"), 2)
_STEP = re.compile(r"ProfilerStep#(\d{1,12})")
_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)  # Kineto leaves them unescaped in names


class NoKernelsError(InputError):
    """A trace of a host alone, such as a data loader's."""


class Message(NamedTuple):
    """What PyTorch records of a collective."""

    kind: str
    given: int  # bytes of its input
    taken: int  # and of its output
    group: str  # empty if only the host's label is known
    peer: int | None  # the other end of a send or receive

    @property
    def bytes(self) -> int:
        return max(self.given, self.taken)


class Awaited(NamedTuple):
    """What a host call waits for: all that was launched on a stream before some call."""

    stream: int
    before: int  # a correlation
    holds: int | None  # the stream that waits, or None for the host


class Profile(NamedTuple):
    file: Path
    rank: int | None
    world_size: int | None
    host: str | None
    device: int  # the GPU's number on its host
    model: str  # of the GPU, or empty
    sms: int  # of the GPU, or 0
    groups: dict[str, tuple[int, ...]]  # each process group's ranks, by name
    origin_ns: int  # on its own host's clock
    ops: Rows  # in order of their start
    names: list[str]
    grids: list[tuple[float, ...]]
    messages: list[Message]
    calls: Rows  # that launch or wait, in order
    awaited: dict[int, Awaited]  # by the call's correlation. It needs enable_cuda_sync_events
    steps: dict[int, tuple[float, float]]  # the host's span of each, by number


class _Arguments(msgspec.Struct, gc=False):
    correlation: int = -1
    stream: Any = None
    device: Any = 0
    grid: Any = ()
    dtype: Any = ""
    wait_on_stream: Any = None
    record: int = msgspec.field(default=-1, name="wait_on_cuda_event_record_corr_id")
    collective: Any = msgspec.field(default=None, name="Collective name")
    given: Any = msgspec.field(default=None, name="In msg nelems")
    taken: Any = msgspec.field(default=0, name="Out msg nelems")
    group: Any = msgspec.field(default=None, name="Process Group Name")
    members: Any = msgspec.field(default="", name="Process Group Ranks")
    target: Any = msgspec.field(default=None, name="Dst Rank")
    source: Any = msgspec.field(default=None, name="Src Rank")


class _Inputs(msgspec.Struct):
    dimensions: list[Any] = msgspec.field(default=[], name="Input Dims")
    types: list[Any] = msgspec.field(default=[], name="Input type")


class _Event(msgspec.Struct, gc=False):
    ph: Any = ""
    cat: str | None = None
    name: Any = ""
    tid: Any = 0
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")  # most are never needed


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event | None] | None = None
    distributed_info: dict[str, Any] = {}
    device_properties: list[dict[str, Any]] = []
    base_time_nanoseconds: int = 0
    host_name: Any = msgspec.field(default=None, name="host_name")


_decode_arguments = msgspec.json.Decoder(_Arguments, strict=False).decode


def read_profile(file: Path) -> Profile:
    with blaming(str(file)):
        try:
            content = read_trace(file).translate(_CONTROLS)
            return _profile(file, msgspec.json.decode(content, type=_Trace, strict=False))
        except msgspec.ValidationError as failure:
            problem = f"is not laid out as a profiler's trace ({failure})"
        except msgspec.DecodeError:
            problem = "is cut off or is not JSON"
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            problem = "is not laid out as a profiler's trace"
        raise InputError("", f"{problem}; {EXPORT_AGAIN}")


def _profile(file: Path, trace: _Trace) -> Profile:
    require(trace.trace_events is not None, "traceEvents", "is missing, so this is not a trace")
    events: dict[str, list[_Event]] = defaultdict(list)
    for event in trace.trace_events or ():
        if event is not None and event.ph == "X":
            events[_category(event.cat)].append(event)
    if not events["kernel"]:
        raise NoKernelsError("traceEvents", "has no GPU kernels; profile with ProfilerActivity.CUDA")
    info, origin = trace.distributed_info, math.floor(float(events["kernel"][0].ts or 0))
    rank, world = (
        None if info.get(key) is None else whole_number(info[key]) for key in ("rank", "world_size")
    )
    require(0 <= (rank or 0) < (world or limits.GPUS) <= limits.GPUS, "distributedInfo.rank", "is no rank")

    on_gpu = events["kernel"] + events["copy"]
    arguments = [_decode_arguments(each.args) for each in on_gpu]
    ops = _timed(on_gpu, origin, GPU_OP)
    ops["is_kernel"][: len(events["kernel"])] = True
    ops["correlation"] = [each.correlation for each in arguments]
    ops["name"], names = _numbered([each.name for each in on_gpu])
    ops["grid"], grids = _numbered([tuple(each.grid or ()) for each in arguments])
    ops["stream"], streams = _numbered(
        [
            _label(event.tid if own.stream is None else own.stream)
            for event, own in zip(on_gpu, arguments, strict=True)
        ]
    )
    labels = [each for each in events["host"] if str(each.name).startswith(("nccl:", "ProfilerStep#"))]
    collectives = [each for each in labels if each.name.startswith("nccl:")]
    calls = _calls(events["call"], origin, ops, _timed(collectives, origin, HOST_CALL))
    names = list(map(str, names))
    ops["message"], messages = _messages(arguments, ops, names, calls, collectives, origin)

    device = int(float(arguments[0].device))
    gpu = next((each for each in trace.device_properties if _label(each.get("id")) == str(device)), {})
    steps = {int(found[1]): each for each in labels if (found := _STEP.fullmatch(each.name))}
    return Profile(
        file,
        rank,
        world,
        str(trace.host_name) if trace.host_name else None,
        device,
        str(gpu.get("name", "")),
        int(gpu.get("numSms", 0)),
        _groups(info, world, arguments),
        trace.base_time_nanoseconds + 1000 * origin,
        ops[np.lexsort((ops["correlation"], ops["start"]))],
        names,
        [tuple(map(float, grid)) for grid in grids],
        messages,
        calls,
        _awaited(events["sync"], streams),
        dict(
            zip(steps, _timed([*steps.values()], origin, HOST_CALL)[["start", "end"]].tolist(), strict=True)
        ),
    )


def _timed(events: list[_Event], origin: int, kind: np.dtype[np.void]) -> Rows:
    """Times are microseconds, whatever displayTimeUnit says."""
    rows = np.zeros(len(events), kind)
    start, length = (
        np.array([each.ts for each in events], float),
        np.array([each.dur for each in events], float),
    )
    require(
        np.isfinite(start + length).all() and (length >= 0).all(), "dur", f"is not a time; {EXPORT_AGAIN}"
    )
    rows["start"], rows["end"] = (start - origin) * 1e-6, (start - origin + length) * 1e-6
    return rows


def _numbered(values: Iterable[Hashable]) -> tuple[list[int], list[Any]]:
    distinct: dict[Hashable, int] = defaultdict(lambda: len(distinct))
    return list(map(distinct.__getitem__, values)), list(distinct)


@lru_cache
def _category(written: str | None) -> str:
    return next((kind for kind, own in _CATEGORIES.items() if title_of(str(written)) in own), "")


@lru_cache(1024)
def _label(value: Hashable) -> str:
    """The same for 7, 7.0 and "7", which tools that rewrite a trace turn into one another."""
    return str(value).removesuffix(".0")


@lru_cache(1024)
def _kind_of_call(name: str) -> int:
    return int(next((kind for kind, words in _CALLS.items() if re.search(words, name)), Call.OTHER))


def _calls(events: list[_Event], origin: int, ops: Rows, collectives: Rows) -> Rows:
    calls = _timed(events, origin, HOST_CALL)
    calls["correlation"] = [_decode_arguments(each.args).correlation for each in events]
    calls["kind"] = [_kind_of_call(each.name) for each in events]
    launches = np.isin(calls["correlation"], ops["correlation"]) & (calls["correlation"] >= 0)
    calls["kind"][launches & (calls["kind"] != Call.COPY)] = Call.LAUNCH
    # Within a collective's label, NCCL orders streams of its own.
    is_internal = (calls["kind"] == Call.WAIT_EVENT) & (_within(collectives, calls["start"]) >= 0)
    calls = calls[(calls["kind"] != Call.OTHER) & ~is_internal]
    return np.asarray(calls[np.lexsort((calls["correlation"], calls["start"]))])


def _within(spans: Rows, times: Rows) -> Rows:
    """For each time, the span that holds it, or -1."""
    if not len(spans):
        return np.full(len(times), -1)
    order = np.argsort(spans["start"])
    found = order[np.searchsorted(spans["start"][order], times, "right") - 1]
    return np.where((spans["start"][found] <= times) & (times <= spans["end"][found]), found, -1)


def _messages(
    arguments: list[_Arguments], ops: Rows, names: list[str], calls: Rows, labels: list[_Event], origin: int
) -> tuple[Rows, list[Message]]:
    """From a kernel's own arguments, or else from the label under which the host launched it."""
    found = {
        number: _message(own.collective, own.given, own.taken, own.dtype, own.group, own.target, own.source)
        for number, own in enumerate(arguments)
        if own.collective is not None and own.given is not None
    }
    if labels:
        label_of = dict(
            zip(
                calls["correlation"].tolist(),
                _within(_timed(labels, origin, HOST_CALL), calls["start"]),
                strict=True,
            )
        )
        is_nccl = np.array(["nccl" in name.lower() for name in names])[ops["name"]]
        for number in set(np.flatnonzero(is_nccl).tolist()) - found.keys():
            if (label := label_of.get(ops["correlation"][number], -1)) >= 0:
                found[number] = _labelled(labels[label])
    numbers = np.full(len(ops), NO_MESSAGE)
    numbers[list(found)], messages = _numbered(found.values())
    return numbers, messages


@lru_cache(4096)
def _message(kind: str, given: int, taken: int, dtype: str, group: str | None, *peers: int | None) -> Message:
    width, peer = (
        _ELEMENT_BYTES.get(title_of(dtype), 1),
        next((each for each in peers if each is not None), None),
    )
    sizes = (min(max(int(float(each)), 0) * width, limits.TRANSFER_BYTES) for each in (given, taken))
    named = "" if group is None else _label(group)
    return Message(str(kind), next(sizes), next(sizes), named, None if peer is None else int(peer))


def _labelled(label: _Event) -> Message:
    """Its inputs are there only with record_shapes."""
    inputs = msgspec.json.decode(label.args, type=_Inputs)
    shapes = [each for each in inputs.dimensions if each and not isinstance(each[0], list)]
    dtype = str(next(iter(inputs.types), ""))
    return _message(label.name.removeprefix("nccl:"), sum(map(math.prod, shapes)), 0, dtype, None)


def _groups(
    info: dict[str, Any], world: int | None, arguments: list[_Arguments]
) -> dict[str, tuple[int, ...]]:
    """A kernel lists the ranks of a small group only, and pg_config none for a group of all."""
    listed = {own.group: str(own.members) for own in arguments if own.group is not None}
    groups = {
        _label(name): tuple(map(int, re.findall(r"\d+", ranks)))
        for name, ranks in listed.items()
        if "..." not in ranks
    }
    for each in info.get("pg_config", []):
        everyone = range(world or 0) if each.get("pg_size") == world else ()
        groups[_label(each["pg_name"])] = tuple(map(int, each.get("ranks") or everyone))
    fits = all(0 <= rank < (world or limits.GPUS) for ranks in groups.values() for rank in ranks)
    require(fits, "distributedInfo.pg_config", f"names a rank that the job lacks; {EXPORT_AGAIN}")
    return groups


def _awaited(events: list[_Event], streams: list[str]) -> dict[int, Awaited]:
    """A stream that only passes a wait on gets a number after those that ran something."""
    numbers: dict[str, int] = defaultdict(lambda: len(numbers), {name: n for n, name in enumerate(streams)})
    found = {}
    for event in events:
        own = _decode_arguments(event.args)
        if event.name == "Stream Sync":
            found[own.correlation] = Awaited(numbers[_label(own.stream)], own.correlation, None)
        elif own.record >= 0:
            holds = numbers[_label(own.stream)] if event.name == "Stream Wait Event" else None
            found[own.correlation] = Awaited(numbers[_label(own.wait_on_stream)], own.record, holds)
    return found
