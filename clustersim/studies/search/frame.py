"""A shape on so many pipeline ranks at a ZeRO level: what is settled before stages and recompute are."""

from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple

import numpy as np

from clustersim.model.groups import on_group
from clustersim.ops.collectives import Collective
from clustersim.plan.grid import Grid
from clustersim.plan.memory import buffers
from clustersim.plan.outline import Counts
from clustersim.result.gather import overhead_gib
from clustersim.simulation.floors import Floors
from clustersim.spec.job import Job
from clustersim.spec.units import GIB
from clustersim.studies.search.costs import Names, Units
from clustersim.studies.search.memo import Memo
from clustersim.studies.search.stages import Stages
from clustersim.studies.search.weights import Weights, weigh

_ENDING_ON_FIRST_CHUNK = ("1f1b", "interleaved", "gpipe")


class _Rank(NamedTuple):
    resident: int
    at_update: int
    plan: list[Collective]  # of one collective on each communicator, which is all that overheads depend on


class _Ranks(NamedTuple):
    """An item for each kind of rank."""

    resident: Counts
    at_update: Counts
    plans: list[list[Collective]]


class Frame:
    def __init__(self, job: Job, units: Units, floors: Floors, shared: Memo) -> None:
        """`shared` outlives the shape. It keeps what does not depend on the tokens in a microbatch."""
        self.job, self.units, self._floors, self._shared, self._own = job, units, floors, shared, Memo()
        workload, parallel = job.workload, job.workload.parallel
        self.microbatches, self.grid = job.microbatches, Grid(job)
        self.price = floors.prices(self.grid)
        in_order = floors.topology.placement.order is None and parallel.order.endswith("pp")
        # What decides which GPUs form a group, besides the group's size.
        self.site: Hashable = () if in_order else (parallel.tensor, parallel.context, parallel.pipeline)
        sizes = parallel.tensor, parallel.expert, workload.expert_tensor, parallel.pipeline
        self._weights_key = shared.setdefault(
            (sizes, workload.data_parallel.zero, workload.recompute, self.site, units.layer_names), object()
        )

    def required_gib(self, stages: Stages, added: Counts | None = None) -> float:
        """On the fullest rank, if the passes add that many bytes on each kind of rank."""
        resident, at_update, plans = self._own.of(stages, self._ranks, stages)
        peaks = at_update if added is None else np.maximum(resident + added, at_update)
        peak, plan = int(peaks[fullest := peaks.argmax()]), plans[fullest]
        overhead = overhead_gib(self.job.workload, self._floors.topology, self._floors.roomiest, plan, peak)
        return peak / GIB + sum(overhead.values())

    def ends_s(self, schedule: str, stages: Stages) -> tuple[float, Counts]:
        """The seconds before the first pass, and for each kind of rank those after its last."""
        holders = [rank for rank, chunks in enumerate(stages.chunks) if self._holds_embedding(chunks)]
        shares = holders == [0, len(stages.chunks) - 1] and schedule != "dualpipe"

        def seconds(chunks: tuple[Names, ...]) -> list[float]:
            weights = self._weigh(stages.held[stages.chunks.index(chunks)], chunks, shares)
            ends = (
                weights.opening,
                weights.last_reduction * (schedule in _ENDING_ON_FIRST_CHUNK) + weights.closing,
            )
            return [self._floors.run(steps, self.price, lambda _: False).seconds for steps in ends]

        key = self._weights_key, schedule, shares
        ends = np.array([self._shared.of((key, chunks), seconds, chunks) for chunks in stages.rank_kinds])
        return float(ends[0, 0]), ends[:, 1]

    def hand_over_s(self, size: int) -> float:
        """Between the closest neighbours."""

        def quickest() -> float:
            pairs = [(rank, (rank + step) % ranks) for rank in range(ranks) for step in (1, -1) if ranks > 1]
            return min((self.price(_hand_over(size, pair)) for pair in pairs), default=0.0)

        ranks = self.job.workload.parallel.pipeline
        return self._shared.of((size, ranks, self.site), quickest)

    def _ranks(self, stages: Stages) -> _Ranks:
        # Only offload cares where one chunk ends and the next begins.
        kinds = stages.rank_kinds if self.job.workload.offload.weight_layers else stages.merged_kinds
        resident, at_update, plans = zip(
            *(self._own.of(kind, self._rank, kind) for kind in kinds), strict=True
        )
        return _Ranks(np.array(resident, float), np.array(at_update, float), list(plans))

    def _rank(self, chunks: tuple[Names, ...]) -> _Rank:
        key = self._weights_key, chunks
        weights = self._shared.of(key, self._weigh, tuple(range(len(chunks))), chunks, False)
        names = frozenset(chain(*chunks))
        in_buffers, plan = self._own.of(names, self._beside_weights, names, weights)
        resident = weights.bytes + in_buffers
        return _Rank(resident, resident + weights.closing_rise, plan)

    def _beside_weights(self, names: frozenset[int], weights: Weights) -> tuple[int, list[Collective]]:
        workload, pipelined = self.job.workload, self.job.workload.parallel.pipeline > 1
        units = set(self.units.named(names, pipelined))
        workspace = int(self._floors.topology.device.kernels.workspace)
        used = chain(
            weights.collectives, [_hand_over(0, ())] * pipelined, *map(self.units.collectives, units)
        )
        return sum(each.bytes for each in buffers(workload, units, workspace)), list(
            {each.group: each for each in used}.values()
        )

    def _weigh(self, stages: tuple[int, ...], chunks: tuple[Names, ...], shares: bool) -> Weights:
        return weigh(
            self.job, self.grid, stages, [self.units.named(names, False) for names in chunks], shares
        )

    def _holds_embedding(self, chunks: tuple[Names, ...]) -> bool:
        units = self.units.named({*chain(*chunks)}, pipelined=False)
        return any(parameter.role == "embedding" for unit in units for parameter in unit.parameters)


def _hand_over(size: int, peers: tuple[int, ...]) -> Collective:
    return on_group("p2p", "send_recv", "pp", size, peers)
