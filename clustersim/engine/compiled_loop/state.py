"""The compiled loop's state: the SimPy loop's objects as rows of arrays, linked by index."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Nothing in the loop allocates, and counting references to its arrays would take most of its time.
JIT_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

NONE = -1
FULL = 1 + 1e-12  # shares that sum to 1 but for rounding do not contend
LATEST = 2**62  # ticks. A run that goes past this starts again with longer ones

# An instruction is one of these in its lowest bits, and an operand in the rest.
KERNEL, LAUNCH, AWAIT, WAIT, DRAIN, SYNC, CALL, RETURN, END_TASK = range(9)
OPERAND_SHIFT = 4

RUNNING, FINISHED, NEEDS_ROOM, TOO_LATE = range(4)
COMPUTE, EXPOSED, STAGE, HOST, AT_RENDEZVOUS, TRANSFER = range(6)  # as `State` lists them
ON_GPU, ON_HOST = -1, -2  # a node of the critical path that is in no slot's transfer


def _row(ticks: str = "", numbers: str = "", indices: str = "") -> np.dtype[np.void]:
    kinds = ((ticks, np.int64), (numbers, np.float64), (indices, np.int32))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


CLOCK = _row(
    "now horizon work stamp mainland_now",  # the horizon is the next change of faults
    indices="status interval events ready changed follows_path spare tasks_done "
    "island mainland_events first_event "
    "handles free_handle nodes free_node lates",
)
EVENT = _row("time", indices="activity")
# The first activities are the GPUs' kernels, and the rest are the transfers.
ACTIVITY = _row(
    "since stamp",
    "left speed limit level",
    "bottleneck first_load last_load first_edge last_edge running changed listed rising island",
)
LOAD = _row(numbers="share", indices="resource activity next previous")
RESOURCE = _row("stamp", "demand full_at", "first_user")

KERNEL_COST = _row("ticks host_before host_after", "sms memory")
LAUNCH_COST = _row("host_before", indices="stream joins_stages")
GPU = _row(
    "host since host_ticks span task_end",  # `since` is when its kernel or its wait began
    "speed held free_sms most_reserved",
    "next back task last_task kernels busy launches slots streams kernel issued in_flight holding "
    "pending holds stage_holds draining path host_spans pause last_pause run_in_pause",
)
# A slot is one collective on one GPU.
SLOT = _row(
    "exposed stage",
    indices="gpu stream joins_stages rendezvous awaited done position exposed_spans stage_spans "
    "first_bucket buckets crosses",
)
ISLAND = _row(indices="first last crossings")  # crossings are its launches in flight with other islands
STREAM = _row(indices="first last")
HANDLE = _row(
    "start end", indices="slot next position path"
)  # `start`: its arrival, and once done, its start
RENDEZVOUS = _row("start ticks watched", "sms", "size arrived late late_handle first_member last_member")
PRICE = _row(numbers="ticks", indices="first_load last_load")  # a halted transfer's would not fit in 64 bits
LATE = _row("ticks", indices="slot late spans next")
PATH_NODE = _row("end", indices="before references gpu slot")
SPAN = _row("start end", indices="state op late")


class Sharing(NamedTuple):
    clock: Rows
    events: Rows  # a heap, with one at most for each activity; then that of an island that is ahead
    places: Rows  # of each activity in that heap
    activities: Rows
    loads: Rows  # linked into a list of each resource's users
    resources: Rows
    changed: Rows  # activities whose speeds may no longer be fair
    # Scratch space of one solution: its activities, their overloaded resources, and the loads between them.
    solving: Rows
    overloaded: Rows
    edges: Rows


class Machine(NamedTuple):
    sharing: Sharing
    code: Rows
    tasks: Rows  # where each one's code begins
    kernels: Rows
    launches: Rows
    horizons: Rows  # when each interval between faults ends
    speeds: Rows  # by interval and GPU
    prices: Rows  # by interval and transfer
    pauses: Rows
    members: Rows  # the slots of each rendezvous
    inhabitants: Rows  # the activities of each island

    gpus: Rows
    islands: Rows
    slots: Rows
    streams: Rows
    rendezvous: Rows
    ready: Rows  # activities that have something to do now
    handles: Rows

    task_ends: Rows
    busy: Rows  # ticks by GPU and kernel
    buckets: Rows  # for each slot, a hash table of lists
    lates: Rows  # in those lists: who kept the slot waiting, and for how long
    nodes: Rows  # a tree of the paths that may yet become the critical one
    spans: Rows  # of the GPUs that are traced
    transfers: Rows  # the start and end of those that are watched


def inlined(function: _Function) -> _Function:
    """Passing the whole state to a function would cost more than most of them do."""
    return cast(_Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **JIT_OPTIONS)(function))


def called(function: _Function) -> _Function:
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **JIT_OPTIONS)(function))
