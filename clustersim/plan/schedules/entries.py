"""What a pipeline rank's schedule lists besides its passes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from clustersim.spec.actions import Action, Overlapped, parts


class Transfer(NamedTuple):
    """This rank's end of the p2p transfer of what `producer` made: an activation (F) or a gradient (B, I)."""

    end: Literal["send", "recv"]
    producer: Action
    peer: int  # pipeline rank
    channel: str  # the same at both ends; between two ranks, a channel's transfers pair up in order


# There may be millions of these two, and a frozen one takes three times as long to make.
@dataclass(slots=True, unsafe_hash=True)
class Post:
    """Start transfers. A blocking post returns when all of them are done."""

    transfers: tuple[Transfer, ...]
    blocking: bool


@dataclass(slots=True, unsafe_hash=True)
class Await:
    """Wait for a transfer that was posted without blocking."""

    transfer: Transfer


@dataclass(frozen=True, slots=True)
class GatherParameters:
    """Start gathering all of a stage's weights."""

    stage: int


@dataclass(frozen=True, slots=True)
class ReduceGradients:
    """Start reducing all of a stage's gradients."""

    stage: int


Entry = Action | Overlapped | Post | Await | GatherParameters | ReduceGradients


@dataclass(frozen=True)
class Schedule:
    """Every pipeline rank's entries, in the order that its host issues them.

    Gathers and reductions appear only where the schedule itself launches them. Where it does not and they
    are overlapped, the stage's first forward pass and last backward pass launch them bucket by bucket.
    """

    ranks: tuple[tuple[Entry, ...], ...]
    synchronises: bool  # a blocking post also waits for the whole device, and stalls the host

    @cached_property
    def actions(self) -> list[list[Action]]:
        """Each rank's passes, with the two of a combined pass one after the other."""
        return [
            [each for entry in row if isinstance(entry, tuple) for each in parts(entry)] for row in self.ranks
        ]

    @cached_property
    def stages_by_rank(self) -> list[list[int]]:
        return [sorted({action.stage for action in row}) for row in self.actions]
