"""Every layout of a space, sorted into illegal, too large and promising before any is simulated."""

from collections import Counter
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from clustersim.formats.megatron import check_megatron_runs
from clustersim.spec.errors import InputError
from clustersim.studies.search.findings import Refusal
from clustersim.studies.search.layout import Layout, Template
from clustersim.studies.search.memo import Memo
from clustersim.studies.search.screen import Screen
from clustersim.studies.search.space import Space
from clustersim.studies.workers import Progress

# Megatron's refusals that a choice of the search can cause, and the key by which the user overrules each.
_OVERRULED_BY = {
    "recompute.modules": "recompute.modules",
    "precision.dtype": "parallel.expert",
    "parallel.tensor": "parallel.tensor",
    "data_parallel.zero": "data_parallel.zero",
}


class Candidate(NamedTuple):
    least_s: float
    number: int  # its place in the space, which settles ties
    required_gib: float
    layout: Layout


class Survey:
    def __init__(self, space: Space, template: Template, screen: Screen, room_gib: float) -> None:
        self._space, self.template, self._screen, self._room_gib = space, template, screen, room_gib
        self.considered = 0
        self.fitting: list[Candidate] = []
        self._illegal: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    @property
    def illegal(self) -> tuple[Refusal, ...]:
        return tuple(Refusal(key, count, self._examples[key]) for key, count in self._illegal.most_common())

    def carry_out(self, progress: Progress | None = None) -> None:
        space, shapes, stock = self._space, list(self._space.shapes()), Memo()
        rest = [
            (split, recompute, zero)
            for split in space.splits()
            for recompute in space.recomputes(split)
            for zero in space.zeros(split)
        ]
        for done, shape in enumerate(shapes, 1):
            for split, recompute, zero in rest:
                layout = Layout(shape, split, recompute, zero)
                try:
                    required, seconds = self._screen.estimate(layout, self._room_gib)
                    choices = (shape.expert > 1, shape.tensor, zero > 1, recompute.modules)
                    stock.of(choices, self._check_is_offered, layout)
                except InputError as error:
                    self._illegal[error.key] += 1
                    self._examples.setdefault(error.key, error.problem.partition(";")[0])
                    continue
                self.considered += 1
                if required <= self._room_gib:
                    self.fitting.append(Candidate(seconds, self.considered, required, layout))
            if progress:
                progress(done, len(shapes))

    def by_bound(self) -> Iterator[Candidate]:
        """Lowest first. A step's ends are dear to price, so they are added only as a layout's turn nears."""
        priced: list[Candidate] = []
        for candidate in sorted(self.fitting):
            while priced and priced[0].least_s <= candidate.least_s:
                yield heappop(priced)
            heappush(priced, candidate._replace(least_s=self._screen.least_step_s(candidate.layout)))
        yield from sorted(priced)

    def _check_is_offered(self, layout: Layout) -> bool:
        if not self._space.all_schedules:
            try:
                check_megatron_runs(self.template.job(layout).workload)
            except InputError as error:
                if error.key in _OVERRULED_BY and _OVERRULED_BY[error.key] not in self._space.limits:
                    raise
        return True
