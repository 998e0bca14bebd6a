"""What the engine gives back: what each GPU did, and when.

Times are whole femtoseconds, so that the same events take the same course whenever they start.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Op

TICKS_PER_SECOND = 10**15
_WAITS_SHOWN = 8

# The first four tile the compute stream's time. The last two are on a communication stream.
State = Literal[
    "compute",
    "exposed",  # held up by a collective of its own stage, or by any transfer under way
    "stage",  # waiting for another stage to begin a transfer
    "host",  # waiting for the host to issue the next operation
    "meeting",  # launched, and waiting at the rendezvous for the other members; a released spelling
    "transfer",
]
Totals = Mapping[tuple[State, Op | None, int | None], Sequence[int]]


def ticks(seconds: float) -> int:
    return round(seconds * TICKS_PER_SECOND)


class Span(NamedTuple):
    state: State
    op: Op | None
    start: int
    end: int
    late: int | None = None  # at a rendezvous, the member that came last


class Record(ABC):
    """One GPU's."""

    @property
    @abstractmethod
    def task_ends(self) -> Sequence[int]: ...

    @property
    @abstractmethod
    def totals(self) -> Totals:
        """The number of spans and their ticks, by state, operation and late member."""

    @abstractmethod
    def spans(self) -> Iterator[Span]:
        """Every span. Those of one stream come in order."""

    @abstractmethod
    def transfers(
        self, wanted: Collection[Collective], repeats: bool
    ) -> dict[Collective, NDArray[np.float64]]:
        """A row of start and end for each transfer. Without `repeats`, like stretches may show only once."""

    def stage_waits(self) -> Iterator[Span]:
        return (span for span in self.spans() if span.state == "stage")

    @property
    def end(self) -> int:
        return self.task_ends[-1]

    @property
    def compute_ticks(self) -> int:
        return sum(total for (state, _, _), (_, total) in self.totals.items() if state == "compute")

    def waits_for_peers(self) -> Iterator[tuple[int, bool, int]]:
        """Who came last to a rendezvous, whether that joins stages, and the ticks that this GPU waited."""
        for (_, op, late), (_, total) in self.totals.items():
            if late is not None and isinstance(op, Collective):
                yield late, op.joins_stages, total


class Outcome(NamedTuple):
    engine: str
    records: Sequence[Record]
    # The ticks of the chain of work that ended last, by GPU and by "compute", "host" or a collective's axis.
    critical_path: Callable[[], Mapping[tuple[int, str], int]]
    keep_spans: Callable[[Iterable[int]], object] = lambda gpus: None  # a hint that these will be asked for


class DeadlockError(Exception):
    """The programs cannot finish. The message says who waits for what."""

    @classmethod
    def of(cls, waits: Sequence[tuple[int, Collective, Sequence[int]]]) -> "DeadlockError":
        """Each wait is a rank, the collective that it is in, and the ranks that are absent."""
        lines = [
            f"rank {rank} waits for rank {', '.join(map(str, absent[:_WAITS_SHOWN]))} to join "
            f"{collective.kind} '{collective.name}' on stream '{collective.stream}'"
            for rank, collective, absent in waits[:_WAITS_SHOWN]
        ]
        more = [f"and {len(waits) - len(lines)} more"] * (len(waits) > len(lines))
        return cls("\n  ".join(["the step cannot finish:", *lines, *more]))
