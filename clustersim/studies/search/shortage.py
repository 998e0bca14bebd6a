"""When nothing fits: the layout that comes closest, and how many GPUs would do."""

import math
from collections.abc import Iterator
from dataclasses import replace

from clustersim.spec import limits
from clustersim.spec.errors import InputError
from clustersim.spec.topology import Topology
from clustersim.studies.search.findings import Found
from clustersim.studies.search.layout import Template
from clustersim.studies.search.screen import Screen
from clustersim.studies.search.space import Space
from clustersim.studies.search.survey import Survey
from clustersim.studies.search.trials import Trials

_DOUBLINGS = 10
_STEPS = 4  # between two doublings
_CONFIRMED = 3  # layouts simulated before a GPU count is given up


class Shortage:
    def __init__(
        self, space: Space, topology: Topology, seed: int, trials: Trials, margin_gib: float
    ) -> None:
        self._topology, self._seed, self._trials, self._margin_gib = topology, seed, trials, margin_gib
        self._space = space.thriftiest()

    def closest(self) -> Found | None:
        survey = self._survey(self._space.gpus, only_fitting=False)
        least = min(survey.fitting, key=lambda candidate: candidate.required_gib, default=None)
        return least and self._trials.simulate(survey.template.job(least.layout).workload)

    def on_fewest_gpus(self) -> Found | None:
        """Doubles the GPUs until a layout fits, then tries a few counts of whole nodes in the last gap."""
        for too_few in (self._space.gpus * 2**doubling for doubling in range(_DOUBLINGS)):
            if 2 * too_few <= limits.GPUS and (found := self._fitting_on(2 * too_few)):
                return next(filter(None, map(self._fitting_on, self._between(too_few))), found)
        return None

    def _between(self, too_few: int) -> Iterator[int]:
        node = self._topology.node.gpus
        counts = (too_few + too_few * step // _STEPS for step in range(1, _STEPS))
        return iter(
            sorted({count for count in counts if count > too_few and (count < node or count % node == 0)})
        )

    def _fitting_on(self, gpus: int) -> Found | None:
        try:
            survey = self._survey(gpus, only_fitting=True)
        except InputError:  # a graph or a placement that has no room for so many
            return None
        for candidate in sorted(survey.fitting)[:_CONFIRMED]:
            found = self._trials.simulate(survey.template.job(candidate.layout).workload)
            if found.fits(self._margin_gib):
                return found
        return None

    def _survey(self, gpus: int, only_fitting: bool) -> Survey:
        template = Template(self._space.own, gpus)
        screen = Screen(template, self._topology, self._seed)
        room = screen.capacity_gib - self._margin_gib if only_fitting else math.inf
        survey = Survey(replace(self._space, gpus=gpus), template, screen, room)
        survey.carry_out()
        return survey
