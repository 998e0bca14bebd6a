"""Simulates candidates, lowest bound first, until no other could be among the best."""

import json
import math
from bisect import insort
from collections.abc import Iterable, Iterator
from functools import partial

from clustersim.simulation.run import collector_paused
from clustersim.simulation.simulate import simulate
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Figures, Found
from clustersim.studies.search.journal import Journal
from clustersim.studies.workers import Progress, Workers


class Leaders:
    """The shortest steps of the layouts that fit."""

    def __init__(self, top: int, margin_gib: float) -> None:
        self._top, self._margin_gib, self._seconds = top, margin_gib, list[float]()

    def add(self, found: Found) -> None:
        if found.fits(self._margin_gib):
            insort(self._seconds, found.step_time_s)

    @property
    def to_beat_s(self) -> float:
        return self._seconds[self._top - 1] if len(self._seconds) >= self._top else math.inf


class Trials:
    def __init__(self, topology: Topology, seed: int, journal: Journal, top: int, margin_gib: float) -> None:
        self._simulate, self._journal = partial(_simulate, topology=topology, seed=seed), journal
        self._leaders = partial(Leaders, top, margin_gib)
        self._bounds: list[float] = []
        self._finished: dict[int, Found] = {}  # by place among the bounds

    def simulate(self, workload: Workload) -> Found:
        """One that is no candidate."""
        if (run := self._journal.get(workload)) is None:
            self._journal.add(workload, run := self._simulate(workload))
        return Found(workload, run)

    def run(
        self, candidates: Iterable[tuple[float, Workload]], workers: Workers, progress: Progress | None
    ) -> None:
        leaders, sent = self._leaders(), list[tuple[int, Workload]]()

        def finish(place: int, found: Found) -> None:
            self._finished[place] = found
            leaders.add(found)

        def worth_simulating() -> Iterator[Workload]:
            for place, (bound, workload) in enumerate(candidates):
                if bound > leaders.to_beat_s:
                    return
                self._bounds.append(bound)
                if (run := self._journal.get(workload)) is not None:
                    finish(place, Found(workload, run))
                else:
                    sent.append((place, workload))
                    yield workload

        for number, run in workers.as_completed(self._simulate, worth_simulating(), progress):
            place, workload = sent[number]
            self._journal.add(workload, run)
            finish(place, Found(workload, run))

    def needed(self) -> list[Found]:
        """What one process would have simulated. Workers start a few more before the news reaches them."""
        leaders, needed = self._leaders(), []
        for place, found in sorted(self._finished.items()):
            if self._bounds[place] > leaders.to_beat_s:
                break
            leaders.add(found)
            needed.append(found)
        return needed


@collector_paused()  # until the result is dropped, so that the collector meets it once, as garbage
def _simulate(workload: Workload, topology: Topology, seed: int) -> Figures:
    """Through JSON, so that figures are the same whether they are new or from the journal."""
    figures: Figures = json.loads(json.dumps(simulate(workload, topology, seed=seed).to_dict()))
    return figures
