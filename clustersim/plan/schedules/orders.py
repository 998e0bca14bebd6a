"""An order is one rank's passes and nothing else. Here are GPipe, plain 1F1B, and what all orders share."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from clustersim.spec.actions import Action, Overlapped, PassKind, parts
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job

Pass = Action | Overlapped
Order = list[Pass]


def every_microbatch(stage: int, kind: PassKind, microbatches: int) -> list[Action]:
    return [Action(stage, kind, microbatch) for microbatch in range(microbatches)]


def alternate(
    forwards: Sequence[Action], backwards: Sequence[Action], warmup: int, *, combined: bool = False
) -> Order:
    """The shape of 1F1B: `warmup` forwards, steady pairs of a forward and a backward, then the drain."""
    later = forwards[warmup:]
    pairs = zip(later, backwards, strict=False)
    steady = (Overlapped(*pair) for pair in pairs) if combined else chain.from_iterable(pairs)
    return [*forwards[:warmup], *steady, *backwards[len(later) :]]


def gpipe(rank: int, microbatches: int) -> Order:
    return [*every_microbatch(rank, "F", microbatches), *every_microbatch(rank, "B", microbatches)]


def one_f_one_b(rank: int, ranks: int, microbatches: int, *, combined: bool) -> Order:
    forwards = every_microbatch(rank, "F", microbatches)
    backwards = every_microbatch(rank, "B", microbatches)
    # A backward cannot be merged with its own forward, so combining keeps one more forward in hand.
    return alternate(forwards, backwards, ranks - rank - 1 + combined, combined=combined)


class Lane:
    """One stage on one rank. It numbers the microbatches of a pattern such as "F, I, W, n times"."""

    def __init__(self, stage: int, first_microbatch: int = 0) -> None:
        self._stage = stage
        self._first = first_microbatch
        self._owed: deque[int] = deque()
        self.forwards = 0
        self._backwards = 0

    def forward(self) -> Action:
        self.forwards += 1
        return Action(self._stage, "F", self._first + self.forwards - 1)

    def backward(self) -> Action:
        return Action(self._stage, "B", self._next_backward())

    def input_gradient(self) -> Action:
        self._owed.append(self._next_backward())
        return Action(self._stage, "I", self._owed[-1])

    def weight_gradient(self) -> Action:
        """The other half of the oldest split backward."""
        return Action(self._stage, "W", self._owed.popleft())

    def _next_backward(self) -> int:
        self._backwards += 1
        return self._first + self._backwards - 1


def wrong_microbatch_count(job: Job, rule: str, *counts_that_work: int) -> InputError:
    """A schedule thinks in microbatches, but the user sets the global batch."""
    sequences = job.global_batch // job.microbatches
    totals = " or ".join(str(count * sequences) for count in counts_that_work)
    noun = "microbatch" if job.microbatches == 1 else "microbatches"
    return InputError(
        "batch.total",
        f"{job.global_batch} makes {job.microbatches} {noun} per step, but {rule}; try {totals}",
    )


class Slot(NamedTuple):
    """An action and its place in the orders."""

    action: Action
    rank: int
    position: int


def microbatch_chains(orders: Sequence[Order], stages: int, microbatches: int) -> list[list[Slot]]:
    """Each microbatch's way up the stages and back down. Every pass in it consumes the one before's output.

    Weight gradients are left out, since no pass consumes them.
    """
    links = 2 * stages
    found: list[dict[int, Slot]] = [{} for _ in range(microbatches)]
    for rank, order in enumerate(orders):
        for position, entry in enumerate(order):
            for action in parts(entry):
                stage, kind, microbatch = action
                if kind != "W":
                    link = stage if kind == "F" else links - 1 - stage
                    found[microbatch][link] = Slot(action, rank, position)
    return [[chain[link] for link in range(links)] for chain in found]
