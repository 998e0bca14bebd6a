"""A layout's least memory and least step time, in microseconds and without a plan.

Neither figure ever exceeds what `simulate` finds. Each part is worked out once for all the layouts that share
it, so the key under which it is remembered must name all that it depends on.
"""

import gc
import math
from typing import NamedTuple

import numpy as np

from clustersim.plan.outline import Counts, Work
from clustersim.plan.sharding import Sharding
from clustersim.simulation.floors import Floors
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.spec.units import GIB
from clustersim.studies.search.costs import Cost, Costs, Names, Runs, Units, runs_of
from clustersim.studies.search.frame import Frame
from clustersim.studies.search.layout import Layout, Recompute, Shape, Template
from clustersim.studies.search.memo import Memo
from clustersim.studies.search.outlines import outline_of
from clustersim.studies.search.splits import nearly_even
from clustersim.studies.search.stages import StageKind, Stages

_ROUNDING = 1 - 1e-9  # the engine counts whole femtoseconds, and sums in another order
_NO_RECOMPUTE = Recompute()


class Estimate(NamedTuple):
    required_gib: float
    passes_s: float  # infinite if the layout does not fit


class _Parts(NamedTuple):
    frame: Frame
    job: Job  # with this pipeline and these overlaps, but perhaps of another shape
    stages: Stages
    units: Units


class Screen:
    def __init__(self, template: Template, topology: Topology, seed: int) -> None:
        self._template, self._seed = template, seed
        self._floors = Floors(topology, template.gpus, seed)
        self.capacity_gib = self._floors.roomiest.memory / GIB
        self._shared, self._of_shapes = Memo(), Memo()
        self._shape: Shape | None = None

    def estimate(self, layout: Layout, room_gib: float = math.inf) -> Estimate:
        """Raises InputError if the layout is illegal. Work stops once the memory is past `room_gib`.

        Only the last shape is remembered, so ask about one after another.
        """
        if layout.shape != self._shape:
            self._shape, self._of_shapes = layout.shape, Memo()
            gc.collect(0)  # frees the last shape even while the collector is paused
        frame, _, stages, _ = parts = self._parts(layout)
        if (required := self._of_shapes.of((frame, stages), frame.required_gib, stages)) > room_gib:
            return Estimate(required, math.inf)
        costs, added = self._passes(layout, parts)
        if (required := frame.required_gib(stages, added)) > room_gib:
            return Estimate(required, math.inf)
        return Estimate(required, self._of_shapes.of(id(costs), stages.longest_path, costs) * _ROUNDING)

    def least_step_s(self, layout: Layout) -> float:
        """The passes, and with them the start of the step, the last reductions and the update."""
        parts = self._parts(layout)
        opening, closings = parts.frame.ends_s(layout.split.schedule, parts.stages)
        costs, _ = self._passes(layout, parts)
        return (opening + parts.stages.longest_path(costs, closings)) * _ROUNDING

    def _parts(self, layout: Layout) -> _Parts:
        (shape, split, recompute, zero), overlap = layout, self._template.own.overlap
        # Layers that are recomputed together are offloaded together.
        is_grouped = self._template.own.offload.weight_layers and recompute.method == "uniform"
        grouping = recompute if is_grouped else _NO_RECOMPUTE
        frame = self._of_shapes.of((shape, split.ranks, zero, grouping), self._frame, layout, grouping)
        merges = overlap.experts and shape.expert > 1 and recompute.mode != "full"
        delays = overlap.delay_wgrad and shape.expert > 1
        defers = overlap.defer_embedding_wgrad and zero < 2
        key = split, frame.microbatches, merges, delays, defers, frame.units.pattern
        job, stages = self._shared.of(key, self._pipeline, layout, frame.units.layer_names)
        return _Parts(frame, job, stages, self._of_shapes.of((shape, recompute.modules), self._units, layout))

    def _frame(self, layout: Layout, grouping: Recompute) -> Frame:
        split = nearly_even(self._template.own.model, layout.split.ranks)
        plain = layout._replace(split=split, recompute=grouping)
        job, units = self._template.job(plain), self._of_shapes.of((layout.shape, None), self._units, plain)
        return Frame(job, units, self._floors, self._shared)

    def _units(self, layout: Layout) -> Units:
        return Units(self._template.job(layout).workload, self._seed)

    def _pipeline(self, layout: Layout, layer_names: Names) -> tuple[Job, Stages]:
        recompute = Recompute("full") if layout.recompute.mode == "full" else _NO_RECOMPUTE
        job = self._template.job(layout._replace(recompute=recompute))
        return job, Stages(outline_of(job, self._shared), job.stages, layer_names)

    def _passes(self, layout: Layout, parts: _Parts) -> tuple[Counts, Counts]:
        """The stages' costs, and the most bytes that they add on each kind of rank."""
        (frame, job, stages, units), ranks = parts, layout.split.ranks
        sharded, overlap = (layout.zero, ranks) if layout.zero > 1 else ranks > 1, job.workload.overlap
        key = units, sharded, frame.site, overlap.delay_wgrad, overlap.defer_embedding_wgrad
        costs = self._of_shapes.of(key, self._costs, layout, parts)
        return self._of_shapes.of((costs, stages, layout.recompute), self._tabulate, layout, parts, costs)

    def _costs(self, layout: Layout, parts: _Parts) -> Costs:
        sharding = Sharding(self._template.job(layout).workload, parts.frame.grid)
        return Costs(parts.units, sharding, self._floors, parts.frame.price)

    def _tabulate(self, layout: Layout, parts: _Parts, costs: Costs) -> tuple[Counts, Counts]:
        stages, key = parts.stages, (costs, layout.recompute, layout.split.ranks, parts.stages.works)
        rows = [
            self._of_shapes.of((key, kind), self._stage, layout, parts, costs, kind) for kind in stages.kinds
        ]
        table = np.concatenate(rows)
        return table, stages.peaks(table)

    def _stage(self, layout: Layout, parts: _Parts, costs: Costs, kind: StageKind) -> Counts:
        full = layout.recompute if layout.recompute.mode == "full" else None
        runs = self._shared.of((kind.names, full, layout.zero == 3), self._runs, layout, parts, kind.names)
        size = parts.units.hidden_bytes * kind.outputs
        hand_over = Cost(parts.frame.hand_over_s(size), change=size)
        works = parts.stages.works
        return np.array(
            [hand_over if work == Work.HAND_OVER else costs.of_stage(runs, work) for work in works]
        )

    def _runs(self, layout: Layout, parts: _Parts, names: Names) -> Runs:
        return runs_of(self._template.job(layout).workload, names, parts.frame.units.named(names, False))
