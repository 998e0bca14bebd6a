"""The kinds of transfer, and the communicators that they run on."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Kind = Literal[
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "broadcast",
    "all_to_all",
    "shift",  # every member sends to the next
    "send_recv",  # the first member sends to the second
    "to_host",
    "from_host",
    "on_host",  # a pass of the CPU over host memory
]
HOST_KINDS = ("to_host", "from_host", "on_host")
REDUCING_KINDS = ("all_reduce", "reduce_scatter")

# What issuing an operation costs the host: a library's layers of Python, a thin wrapper such as Triton's,
# one launch, or nothing, as in a CUDA graph.
Issuer = Literal["library", "wrapper", "kernel", "nobody"]

Ranks = NDArray[np.int64]
CommunicatorName = tuple[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Communicator:
    """Disjoint groups of ranks. A collective on it runs within each group whose members start it."""

    label: str  # for reports
    groups: Ranks  # a row of ranks for each group
    copy_engine: bool = False  # its transfers hold no SMs, unless they reduce

    def group_of(self, rank: int) -> int:
        """The row of `groups` that holds the rank."""
        return int(np.argwhere(self.groups == rank)[0, 0])


class Fanout(NamedTuple):
    """An all-to-all whose items each go to several members, and cross to any one node or member only once."""

    choices: int  # destinations drawn per item
    zones: int  # the members form this many equal runs
    zones_per_item: int  # and an item's choices stay within this many of them
    width: int  # consecutive members that always receive the same items
    bulk_copies: bool = False  # its SMs drive the copy units of the GPU, as HybridEP's do, and do not copy


class Collective(NamedTuple):
    """A transfer within each group of a communicator. `bytes` means what size means in nccl-tests."""

    name: str  # only ever displayed
    kind: Kind
    group: str  # with `peers`, the name of its communicator
    bytes: float
    peers: tuple[int, ...] = ()
    sms: int | None = None  # None: as many as the library uses
    shares: tuple[float, ...] | None = None  # of an uneven all-to-all, what each member receives
    fanout: Fanout | None = None
    combine: bool = False  # an all-to-all that returns what `shares` and `fanout` sent out
    stream: str = ""  # a GPU runs the transfers of one stream in order
    axis: str = ""  # the heading under which reports count its time
    joins_stages: bool = False  # its members are a pipeline's stages, so waiting for them is a bubble
    exchanges_tokens: bool = False  # it is an MoE layer's dispatch or combine
    issued_by: Issuer = "library"
    seconds: float | None = None  # None: as long as the fabric takes

    @property
    def communicator(self) -> CommunicatorName:
        return self.group, self.peers


def bus_factor(kind: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests' doc/PERFORMANCE.md defines it."""
    laps = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}.get(kind)
    return laps * (ranks - 1) / ranks if laps else 1.0
