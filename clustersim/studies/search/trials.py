"""Simulates a tree's candidates: for the fastest layouts, or when nothing fits, for what comes closest."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter

from clustersim.simulation.run import collector_paused
from clustersim.simulation.simulate import simulate
from clustersim.spec import limits
from clustersim.spec.errors import InputError
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Figures, Found, Room
from clustersim.studies.search.journal import Journal
from clustersim.studies.search.layout import Shape
from clustersim.studies.search.space import Space
from clustersim.studies.search.tree import Node, Tree
from clustersim.studies.search.uncontended import Prices
from clustersim.studies.search.watch import Watch, check_time
from clustersim.studies.workers import Progress, Workers

_HEAD_START = 1.025  # about what a refinement adds to a bound
_SEEKING_S = 1.0
_DOUBLINGS = 10
_STEPS = 4  # between two doublings
_CONFIRMED = 3  # layouts simulated before a GPU count is given up


class Trials:
    def __init__(
        self, topology: Topology, seed: int, journal: Journal, top: int, room: Room, watch: Watch
    ) -> None:
        self._topology, self._seed, self._journal = topology, seed, journal
        self._top, self._room, self._watch = top, room, watch
        self._simulate = partial(_simulate, topology=topology, seed=seed)
        self._finished: dict[tuple[int, ...], tuple[Node, Found]] = {}  # by place in the tree
        self.to_beat_s = math.inf  # the step of the last of the `top` layouts, once so many fit

    def simulate(self, workload: Workload) -> Found:
        """In this process, and not as a candidate."""
        if (run := self._journal.get(workload)) is None:
            self._journal.add(workload, run := self._simulate(workload, progress=self._watch.tick))
        return Found(workload, run)

    def run(self, tree: Tree, workers: Workers, own: Shape) -> None:
        """Until no other layout could be among the best."""
        search = partial(tree.candidates, self._watch.tick, lambda: self.to_beat_s)
        # Against a time limit, good layouts must come early: begin near the user's, and finish those begun.
        is_timed = self._watch.deadline < math.inf
        candidates = (
            search(lambda node: node.seconds / _HEAD_START**node.depth, own) if is_timed else search()
        )
        simulate_in_time = partial(self._simulate, progress=partial(check_time, self._watch.deadline))
        while self._round(candidates, workers, simulate_in_time):
            pass

    def _round(
        self,
        candidates: Iterator[tuple[Node, Workload] | None],
        workers: Workers,
        simulate_one: Callable[[Workload], Figures],
    ) -> bool:
        """Whether it ended early. No answer is heard while a candidate is sought, and that may take long
        only because of what the answers would rule out. So it stops seeking, to wait for them."""
        sent: list[tuple[Node, Workload]] = []
        answers, heard_at, is_cut_short = 0, time.monotonic(), False

        def worth_simulating() -> Iterator[Workload]:
            nonlocal is_cut_short
            for candidate in candidates:
                if candidate and (run := self._journal.get(candidate[1])) is not None:
                    self._finish(candidate[0], Found(candidate[1], run))
                elif candidate:
                    sent.append(candidate)
                    yield candidate[1]
                if is_cut_short := answers < len(sent) and time.monotonic() > heard_at + _SEEKING_S:
                    return

        for number, run in workers.as_completed(simulate_one, worth_simulating()):
            node, workload = sent[number]
            self._journal.add(workload, run)
            self._finish(node, Found(workload, run))
            answers, heard_at = answers + 1, time.monotonic()
        return is_cut_short

    def simulated(self, up_to_s: float) -> list[Found]:
        """The candidates whose bounds are within that time."""
        return [found for _, (node, found) in sorted(self._finished.items()) if node.seconds <= up_to_s]

    def _finish(self, node: Node, found: Found) -> None:
        self._finished[node.place] = node, found
        steps = sorted(each.step_time_s for _, each in self._finished.values() if self._room.holds(each))
        self.to_beat_s = steps[self._top - 1] if len(steps) >= self._top else math.inf

    def closest(self, space: Space) -> Found | None:
        """The layout that needs the least memory."""
        tree = Tree(space.thriftiest(), Prices(self._topology, space.gpus, self._seed), None)
        least_first = filter(None, tree.candidates(self._watch.tick, order=attrgetter("gib")))
        return next((self.simulate(each) for _, each in least_first), None)

    def on_fewest_gpus(self, space: Space) -> Found | None:
        """Doubles the GPUs until a layout fits, then tries a few counts of whole nodes in the last gap."""
        fitting_on, node = partial(self._fitting_on, space.thriftiest()), self._topology.node.gpus
        for too_few in (space.gpus * 2**doubling for doubling in range(_DOUBLINGS)):
            if 2 * too_few <= limits.GPUS and (found := fitting_on(2 * too_few)):
                counts = {too_few + too_few * step // _STEPS for step in range(1, _STEPS)} - {too_few}
                between = sorted(count for count in counts if count < node or count % node == 0)
                return next(filter(None, map(fitting_on, between)), found)
        return None

    def _fitting_on(self, space: Space, gpus: int) -> Found | None:
        try:
            prices = Prices(self._topology, gpus, self._seed)
        except InputError:  # a graph or a placement that has no room for so many
            return None
        tree = Tree(replace(space, gpus=gpus), prices, self._room)
        quickest = islice(filter(None, tree.candidates(self._watch.tick)), _CONFIRMED)
        simulated = (self.simulate(each) for _, each in quickest)
        return next(filter(self._room.holds, simulated), None)


@collector_paused()  # until the result is dropped, so that the collector meets it once, as garbage
def _simulate(workload: Workload, topology: Topology, seed: int, progress: Progress) -> Figures:
    """Through JSON, so that figures are the same whether they are new or from the journal."""
    result = simulate(workload, topology, seed=seed, progress=progress)
    figures: Figures = json.loads(json.dumps(result.to_dict()))
    return figures
