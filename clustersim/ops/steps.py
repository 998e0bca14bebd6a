"""What a rank's program is made of: steps, in the order that its host issues them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel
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


Step = Kernel | Start | Wait | Sync | Allocate


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Steps that one tightly coupled group runs together, such as a sublayer's forward pass.

    Programs share blocks rather than copy them. A block waits for everything that it starts, and the members
    of its group may differ in their kernels' sizes but not in the order of their steps.
    """

    name: str
    steps: tuple[Step, ...]


Steps = tuple[Step | Block, ...]


class Task(NamedTuple):
    """A labelled part of a program. Tasks that do the same work share one `steps` object."""

    label: Action | Overlapped | str
    steps: Steps


Program = tuple[Task, ...]


def blocking(collective: Collective) -> tuple[Start, Wait]:
    return Start(collective), Wait((collective,))


def flatten(steps: Steps) -> list[Step]:
    return [inner for step in steps for inner in (step.steps if isinstance(step, Block) else (step,))]


def collectives_of(program: Program) -> list[Collective]:
    """The distinct collectives of a program, in the order that they first start."""
    distinct = {id(task.steps): task.steps for task in program}
    parts = tuple({id(step): step for steps in distinct.values() for step in steps}.values())
    return list(dict.fromkeys(step.collective for step in flatten(parts) if isinstance(step, Start)))
