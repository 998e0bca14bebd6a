"""An order is one rank's passes and nothing else. Here are the simplest: GPipe and plain 1F1B."""

from collections.abc import Sequence
from itertools import chain

from clustersim.spec.actions import Action, Overlapped, PassKind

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
