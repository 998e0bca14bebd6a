"""What a trace recorded, with the waiting taken out: each operation's own cost, and what it follows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clustersim.formats.profiles import Rows
from clustersim.ops.collectives import Kind

NONE = -1
MAIN, HOST = 0, 1  # the lanes of the stream that computes most, and of the host. Other streams follow

# The rows of one lane of a worker run in order.
OP = np.dtype(
    [
        ("start", "f8"),  # as measured, on one clock
        ("end", "f8"),
        ("seconds", "f8"),  # its own cost: with no waiting, and with no SMs lost to transfers
        ("sms", "f4"),  # the share that a kernel needs, or that a transfer holds
        ("work", "i1"),
        *((name, "i4") for name in ("worker", "lane", "name", "transfer", "step", "opens")),
        *((name, "i4") for name in ("microbatch", "chunk")),  # in a table
    ]
)


class Work(IntEnum):
    """What an operation does."""

    HOST = 0
    GEMM = 1
    ATTENTION = 2
    OTHER_KERNEL = 3
    HOST_COPY = 4
    TRANSFER = 5


KERNELS = (Work.GEMM, Work.ATTENTION, Work.OTHER_KERNEL)


class Place(NamedTuple):
    host: Hashable
    device: int


class Worker(NamedTuple):
    """A traced GPU. In a table, it stands for its tensor-parallel group."""

    rank: int
    place: Place
    stage: int | None = None
    replica: int | None = None


class Transfer(NamedTuple):
    """One collective or send. Its members' rows name it."""

    kind: Kind | None  # None if the trace does not say
    bytes: float  # as nccl-tests counts them, or 0 if the trace does not say
    ranks: tuple[int, ...]  # its whole group, traced or not. A send's source comes first
    shares: tuple[float, ...] | None = None  # as in a `Collective`
    combine: bool = False


@dataclass(frozen=True)
class Recording:
    """`step` is the step that a row's end counts for, and `opens` the step that begins at its end."""

    name: str
    workers: Sequence[Worker]  # in order of rank
    world_size: int
    ops: Rows
    names: Sequence[str]
    follows: Rows  # pairs of rows in different lanes of a worker: the first ends before the second starts
    transfers: Sequence[Transfer]
    gap_s: float  # from when an operation could start on a GPU until it does
    is_table: bool
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]

    def step_spans(self, ends: Rows) -> Rows:
        """The start and the end of each step, if operations end at these times."""
        step, opens = self.ops["step"], self.ops["opens"]
        first, last = np.full(opens.max() + 1, np.inf), np.full(opens.max() + 1, -np.inf)
        np.minimum.at(first, opens[opens != NONE], ends[opens != NONE])
        np.maximum.at(last, step[step != NONE], ends[step != NONE])
        return np.column_stack([first, last])

    def step_time_s(self, ends: Rows) -> float:
        return float(np.diff(self.step_spans(ends)).mean())

    @cached_property
    def measured_step_time_s(self) -> float:
        return self.step_time_s(self.ops["end"])

    @property
    def steps(self) -> int:
        return int(self.ops["opens"].max()) + 1

    def doing(self, *works: Work) -> Rows:
        """Whether each row is one of these."""
        return np.isin(self.ops["work"], works)

    def transfer_seconds(self, seconds: Rows | None = None) -> Rows:
        """For each transfer, its cost on the member that it cost least: as recorded, or of these by row."""
        least, is_member = np.full(len(self.transfers), np.inf), self.ops["transfer"] != NONE
        costs = self.ops["seconds"] if seconds is None else seconds
        np.minimum.at(least, self.ops["transfer"][is_member], costs[is_member])
        return least


def blank_ops(count: int) -> Rows:
    ops = np.zeros(count, OP)
    for name in ("transfer", "step", "opens", "microbatch", "chunk"):
        ops[name] = NONE
    return ops


def numbered(*columns: Rows) -> Rows:
    """A number from 0 for each distinct row of these columns of whole numbers."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        numbers = np.unique(numbers * (own.max(initial=0) + 1) + own, return_inverse=True)[1]
    return numbers


def turns_in(groups: Rows) -> Rows:
    """For each row, how many earlier ones are in its group."""
    order, turns = np.argsort(groups, kind="stable"), np.zeros(len(groups), np.int64)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def means_in(groups: Rows, values: Rows) -> Rows:
    """For each row, the mean of its group. Groups are `numbered`."""
    return np.asarray((np.bincount(groups, values) / np.bincount(groups))[groups])


def medians_in(groups: Rows, values: Rows, quantile: float = 0.5) -> Rows:
    """For each row, the median of its group: of two in the middle, the lower. Groups are `numbered`."""
    sizes = np.bincount(groups)
    middles = np.cumsum(sizes) - sizes + ((sizes - 1) * quantile).astype(np.int64)
    return np.asarray(values[np.lexsort((values, groups))][middles][groups])


def some(items: Sequence[object], most: int = 8) -> str:
    """The first few, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
