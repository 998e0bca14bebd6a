"""Programs: for each rank, steps in the order that its host issues them.

Whatever runs is first made into these. Nothing that prices or runs them knows where they came from.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from clustersim.ops.collectives import Collective, Communicator, CommunicatorName, Ranks
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.spec.actions import Action, Overlapped

MemoryKind = Literal["weights", "gradients", "optimizer", "activations", "transients", "buffers"]


@dataclass(frozen=True, slots=True)
class Start:
    """Queue a collective on its stream, behind all the compute issued so far."""

    collective: Collective


@dataclass(frozen=True, slots=True)
class Wait:
    """Hold the compute stream for the oldest start of each collective that has not been waited for."""

    collectives: tuple[Collective, ...]


@dataclass(frozen=True, slots=True)
class Sync:
    """Hold the host until the compute stream is empty, or with `device`, every stream."""

    device: bool = False


@dataclass(frozen=True, slots=True)
class Allocate:
    """Take memory for a tensor, or give it back if `bytes` is negative."""

    name: str
    kind: MemoryKind
    bytes: int

    def freed(self) -> "Allocate":
        return Allocate(self.name, self.kind, -self.bytes)


Op = Kernel | Opaque | Collective
Step = Kernel | Opaque | Start | Wait | Sync | Allocate


@dataclass(frozen=True, eq=False)
class Block:
    """Steps that one tightly coupled group runs together, such as a sublayer's forward pass.

    Programs share blocks rather than copy them. A block waits for everything that it starts, and the members
    of its group may differ in their kernels' sizes but not in the order of their steps.
    """

    name: str
    steps: tuple[Step, ...]

    @cached_property
    def starts(self) -> Counter[Collective]:
        return count_starts([self.steps])

    def with_kernels(self, steps: tuple[Step, ...]) -> "Block":
        """A block whose steps differ from these in their kernels alone."""
        block = Block(self.name, steps)
        vars(block)["starts"] = self.starts
        return block


Steps = tuple[Step | Block, ...]


class Task(NamedTuple):
    """A labelled part of a program. Tasks that do the same work share one `steps` object."""

    label: Action | Overlapped | str
    steps: Steps
    kind: str = ""  # what it is for, which pictures colour it by; empty if it only sends or waits


@dataclass(frozen=True, eq=False)
class RankProgram:
    """What a rank runs. Ranks that run the same share one."""

    tasks: tuple[Task, ...]
    communicators: Mapping[CommunicatorName, Communicator]
    resident: Sequence[Allocate] = ()  # the memory that it holds from the start
    stage: int | None = None  # its place in a pipeline
    job: str = ""  # for reports of several

    @cached_property
    def collectives(self) -> Counter[Collective]:
        """How often each starts, in the order that they first do."""
        return count_starts([task.steps for task in self.tasks])


class Programs(NamedTuple):
    """The programs of all ranks."""

    distinct: Sequence[RankProgram]
    of_rank: Ranks  # into `distinct`

    def at(self, rank: int) -> RankProgram:
        return self.distinct[int(self.of_rank[rank])]


def blocking(collective: Collective) -> tuple[Start, Wait]:
    return Start(collective), Wait((collective,))


def flatten(steps: Steps) -> list[Step]:
    return [inner for step in steps for inner in (step.steps if isinstance(step, Block) else (step,))]


def count_starts(parts: Sequence[Steps]) -> Counter[Collective]:
    """How often each collective starts, in the order that they first do. Shared parts are read once."""
    repeats, counts = Counter(map(id, parts)), Counter[Collective]()
    for key, steps in {id(steps): steps for steps in parts}.items():
        for step in steps:
            if type(step) is Start:
                counts[step.collective] += repeats[key]
            elif type(step) is Block:
                for collective, within in step.starts.items():
                    counts[collective] += within * repeats[key]
    return counts


def levels_by_kernel(program: RankProgram) -> Iterator[int]:
    """The most memory allocated between the issue of each kernel and that of the one before it."""
    highest = level = sum(tensor.bytes for tensor in program.resident)
    for task in program.tasks:
        for step in flatten(task.steps):
            if isinstance(step, Allocate):
                level += step.bytes
                highest = max(highest, level) if step.bytes > 0 else highest
            elif isinstance(step, tuple):
                yield max(highest, level)
                highest = 0
