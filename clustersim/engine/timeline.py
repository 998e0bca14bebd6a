"""What each GPU did, and when. Replayed stretches are stored once and expanded on demand."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel

# The first four tile the compute stream's time. The last two are on a communication stream.
State = Literal[
    "compute",
    "exposed",  # held up by a collective of its own stage, or by any transfer under way
    "stage",  # waiting for another stage to begin a transfer
    "host",  # waiting for the host to issue the next operation
    "meeting",  # launched, and waiting for the other members
    "transfer",
]


class Span(NamedTuple):
    state: State
    op: Kernel | Collective | None
    start: int
    end: int
    late: int | None = None  # of a meeting, the member that came last


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    """How a segment goes from one state, for each member of a team, in ticks from the first one's entry."""

    exits: tuple[int, ...]
    hosts: tuple[int, ...]
    spans: tuple[list[Span], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Course:
    """How a chain goes from one state: the members' clocks at each boundary, and the outcomes between."""

    entries: list[tuple[int, ...]]
    hosts: list[tuple[int, ...]]
    latest: list[int]  # the last entry at each boundary
    outcomes: list[Outcome]


class Replayed(NamedTuple):
    course: Course
    segments: int
    member: int
    origin: int

    def outcomes(self) -> Iterator[tuple[Outcome, int]]:
        """Each segment's outcome, with the time from which its spans count."""
        for outcome, entries in zip(self.course.outcomes[: self.segments], self.course.entries, strict=False):
            yield outcome, self.origin + min(entries)


@dataclass
class Timeline:
    log: list[Span | Replayed] = field(default_factory=list)
    task_ends: list[int] = field(default_factory=list)

    def transfers(self, wanted: Collection[Collective], repeats: bool) -> Iterator[Span]:
        """The transfers of some collectives. Without `repeats`, a replayed segment shows only once."""
        within: dict[Outcome, list[Span]] = {}
        empty: set[tuple[Course, int]] = set()
        for entry in self.log:
            if isinstance(entry, Span):
                if entry.state == "transfer" and entry.op in wanted:
                    yield entry
            elif (entry.course, entry.segments) not in empty:
                found = False
                for outcome, origin in entry.outcomes():
                    if outcome not in within:
                        own = outcome.spans[entry.member]
                        within[outcome] = [
                            span for span in own if span.state == "transfer" and span.op in wanted
                        ]
                    elif not repeats:
                        continue
                    for span in within[outcome]:
                        found = True
                        yield span._replace(start=span.start + origin, end=span.end + origin)
                if not found:
                    empty.add((entry.course, entry.segments))

    def spans(self) -> Iterator[Span]:
        """Every span. Those of one stream come in order."""
        for entry in self.log:
            if isinstance(entry, Span):
                yield entry
                continue
            for outcome, origin in entry.outcomes():
                for state, op, start, end, late in outcome.spans[entry.member]:
                    yield Span(state, op, start + origin, end + origin, late)

    def totals(self) -> dict[tuple[State, Kernel | Collective | None, int | None], list[int]]:
        """The number of spans and their ticks, by state, operation and late member, without expanding."""
        live = [entry for entry in self.log if isinstance(entry, Span)]
        stretches = Counter(entry[:3] for entry in self.log if isinstance(entry, Replayed))
        repeats: Counter[tuple[Outcome, int]] = Counter()
        for (course, segments, member), times in stretches.items():
            for outcome, within in Counter(course.outcomes[:segments]).items():
                repeats[outcome, member] += times * within

        totals: dict[tuple[State, Kernel | Collective | None, int | None], list[int]] = defaultdict(
            lambda: [0, 0]
        )
        for spans, times in [(live, 1), *((each.spans[member], n) for (each, member), n in repeats.items())]:
            for state, op, start, end, late in spans:
                total = totals[state, op, late]
                total[0] += times
                total[1] += times * (end - start)
        return totals
