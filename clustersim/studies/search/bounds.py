"""Lower bounds on a layout's step time and memory, from the quickest to find to the closest.

They know no feature: only the model's units, the steps that the plan's builder emits, and the schedule's
passes. So a new sublayer, number format, optimizer, overlap or schedule needs no change here. Every time is
at the prices that `simulate` uses. They assume only this, which a property test holds against the engine
(CLUSTERSIM_SEARCH_SEEDS=200 runs more of it):

- Recompute, a higher ZeRO level or more pipeline ranks never make a unit's blocks quicker, and recompute
  never makes the update quicker.
- A schedule's order does not depend on the sizes of tensors. With more microbatches it repeats its steady
  phase, and holds no less memory.
- Two passes are merged unit by unit.
- Packed microbatches differ only in their attention kernels, each of which is priced at its quickest.
- If plain 1F1B with no recompute is illegal, so is every other split and recompute at those parallel sizes,
  that microbatch and that ZeRO level.

The bounds, in the order in which the search refines them:

1. Of a split into stages, with any recompute: a microbatch's way to a rank, all that rank's passes, a
   microbatch's way back, and the update. Its memory is the mean rank's weights, gradients and state.
2. Of one layout: the time and the peak memory of its passes, with their recompute.
3. Of one layout: one pipeline's whole programs with nothing shared, and their exact memory.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from clustersim.hardware.network import Floats, Indices
from clustersim.model.tape import Unit
from clustersim.model.transformer import Transformer
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Block, Steps
from clustersim.plan.chunk import Chunk, build_chunks
from clustersim.plan.grid import Grid
from clustersim.plan.memory import Allocator, model_state, resident_tensors
from clustersim.plan.packing import packing_for
from clustersim.plan.plan import make_plan, stage_units
from clustersim.plan.program import ProgramBuilder, Setting
from clustersim.plan.schedules import build_schedule
from clustersim.plan.schedules.entries import Schedule
from clustersim.plan.schedules.orders import Pass, microbatch_chains
from clustersim.plan.sharding import Sharding
from clustersim.result.gather import overhead_gib
from clustersim.result.uncertainty import MEMORY_ERROR
from clustersim.spec.actions import Action, Overlapped, PassKind, parts
from clustersim.spec.job import Job
from clustersim.spec.stages import Stage
from clustersim.spec.units import GIB
from clustersim.studies.search.layout import Variant
from clustersim.studies.search.uncontended import Prices, Timer


class Outline(NamedTuple):
    """A schedule's passes. Those of a rank that differ only in their microbatches are of one kind."""

    held: list[list[int]]  # each rank's stages
    kinds: list[tuple[int, Pass, Pass]]  # the rank, and the first and the last of the kind
    names: list[Hashable]  # of the kinds, the same whatever the number of microbatches
    orders: Indices  # each rank's passes as kinds, padded with the number of kinds
    own: Floats  # how many of each kind each rank runs
    bubble: Floats  # and how many must run elsewhere, before its first or after its last
    ends: list[int]  # the rank on which the last of all those runs
    # The kinds that have each part, and its stages. A merged forward is named with its backward, as (F, B).
    parts: dict[tuple[PassKind, ...], Indices]


class Outlines:
    """Long schedules are slow to build, so their passes are counted from two short ones."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Outline] = {}

    def of(self, variant: Variant) -> Outline:
        """Raises InputError if the schedule cannot run that many microbatches."""
        job = variant.job
        period = job.workload.pipeline.group_size or job.workload.parallel.pipeline
        periods, rest = divmod(job.microbatches, period)
        for fewer in range(3, 0 if rest else periods):
            shorter, short = self._with(variant, (fewer - 1) * period), self._with(variant, fewer * period)
            if shorter.names == short.names:  # both have the whole steady phase
                return short._replace(own=short.own + (periods - fewer) * (short.own - shorter.own))
        return self._with(variant, job.microbatches)

    def _with(self, variant: Variant, microbatches: int) -> Outline:
        job, workload = variant.job, variant.job.workload
        sizes = workload.parallel.pipeline, len(job.stages), microbatches
        if (key := (workload.pipeline.schedule, workload.overlap, sizes, variant.dropped)) not in self._known:
            total = job.global_batch // job.microbatches * microbatches
            batch = workload.batch.model_copy(update={"total": total})
            self._known[key] = _outline(Job(workload.model_copy(update={"batch": batch}), job.gpus))
        return self._known[key]


def _outline(job: Job) -> Outline:
    schedule, stages = build_schedule(job), len(job.stages)
    passes = [[each for each in row if isinstance(each, Action | Overlapped)] for row in schedule.ranks]
    alike: dict[Hashable, tuple[int, Pass, Pass]] = {}
    keys = [[(rank, *(a[:2] for a in parts(each))) for each in row] for rank, row in enumerate(passes)]
    for rank, row in enumerate(passes):
        for key, each in zip(keys[rank], row, strict=True):
            alike[key] = rank, alike[key][1] if key in alike else each, each
    number = {key: number for number, key in enumerate(alike)}

    orders = np.full((len(passes), max(map(len, passes))), len(alike))
    own, bubble = np.zeros((2, len(passes), len(alike)))
    chains, ends = microbatch_chains(passes, stages, job.microbatches), []
    for rank, row in enumerate(passes):
        orders[rank, : len(row)] = [number[key] for key in keys[rank]]
        own[rank] = np.bincount(orders[rank], minlength=len(alike) + 1)[:-1]
        first, last = parts(row[0])[0], parts(row[-1])[-1]
        way_here = chains[first.microbatch][: first.stage]
        way_back = chains[last.microbatch][2 * stages - last.stage :] if last.kind != "W" else []
        for _, other, position in way_here + way_back:
            bubble[rank, number[keys[other][position]]] += 1
        ends.append(way_back[-1].rank if way_back else rank)

    with_part = defaultdict(list)
    for kind, (_, entry, _) in enumerate(alike.values()):
        for place, action in enumerate(parts(entry)):
            with_part[tuple(each.kind for each in parts(entry)[place:])].append((kind, action.stage))
    by_part = {part: np.array(pairs).T for part, pairs in with_part.items()}
    held, kinds = schedule.stages_by_rank, list(alike.values())
    return Outline(held, kinds, list(alike), orders, own, bubble, ends, by_part)


class Work:
    """The seconds of each unit in each kind of pass, for one shape with no recompute. Stages are sums."""

    def __init__(self, job: Job, timer: Timer, prices: Prices) -> None:
        self._job, self._timer, self._grid = job, timer, Grid(job)
        self._any_layout = prices.topology.device.kernels.fp8_any_layout
        self._units = _all_units(Transformer(job.workload, prices.seed, self._any_layout), job)
        self._seconds, self._running = cache(self._find_seconds), cache(self._find_running)

    def paths_s(self, outline: Outline, stages: Sequence[Stage]) -> Floats:
        """For each rank: a microbatch's way there, all its passes, and a microbatch's way back."""
        sizes = [each.embedding + len(each.layers) + len(each.mtp_layers) + each.loss for each in stages]
        edges = np.cumsum([0, *sizes])
        seconds = np.zeros(len(outline.kinds))
        for kinds, (numbers, in_stages) in outline.parts.items():
            running = self._running(kinds)
            seconds[numbers] += running[edges[in_stages + 1]] - running[edges[in_stages]]
        paths: Floats = (outline.own + outline.bubble) @ seconds
        return paths

    def _find_running(self, kinds: tuple[PassKind, ...]) -> Floats:
        """The running total over the units. A merged forward counts as the least that it adds."""
        kind, *merged_with = kinds
        seconds = {unit: self._seconds((unit, kind)) for unit in set(self._units)}
        for unit, other, other_kind in product(seconds, seconds, merged_with):
            behind = other, other_kind
            seconds[unit] = min(seconds[unit], self._seconds((unit, kind), behind) - self._seconds(behind))
        return np.cumsum([0.0, *map(seconds.__getitem__, self._units)])

    def _find_seconds(self, *passes: tuple[Unit, PassKind]) -> float:
        """Of one pass, or two merged. They are put in the last stages, where the head is."""
        job = self._job
        stages = range(len(job.stages) - len(passes), len(job.stages))
        chunks = build_chunks(job.workload, 0, stages, [[unit] for unit, _ in passes])
        entries: list[Pass] = []
        for microbatch in (0, job.microbatches - 1):
            actions = [Action(s, kind, microbatch) for s, (_, kind) in zip(stages, passes, strict=True)]
            entries.append(Overlapped(*actions) if len(actions) > 1 else actions[0])
        builder = _builder(job, self._grid, 0, chunks, self._any_layout)
        return min(self._timer.seconds(_blocks(steps))[0] for steps in builder.steady_passes(entries))


def _blocks(steps: Steps) -> Steps:
    """What is moved around the blocks is left out, since recompute may leave less to move."""
    return tuple(step for step in steps if isinstance(step, Block))


def _builder(job: Job, grid: Grid, rank: int, chunks: dict[int, Chunk], any_layout: bool) -> ProgramBuilder:
    """With no schedule, it emits only what every schedule would have."""
    idle = Schedule(((),) * (rank + 1), synchronises=False)
    setting = Setting(job, grid, Sharding(job.workload, grid, any_layout), idle, {}, [], (), frozenset())
    return ProgramBuilder(setting, rank, chunks)


def _all_units(transformer: Transformer, job: Job) -> list[Unit]:
    return [unit for stage in job.stages for unit in stage_units(transformer, stage, 0, 0)]


class _Cost(NamedTuple):
    seconds: float
    host_seconds: float
    rise: float  # the most bytes that it adds at any point
    change: float  # and what it has added by its end


class Need(NamedTuple):
    """A GPU's memory in GiB, and what it must have for the layout not to be tight."""

    gib: float = 0.0
    safe_gib: float = 0.0


def most(*needs: Need) -> Need:
    return Need(max(each.gib for each in needs), max(each.safe_gib for each in needs))


class Family:
    """The layouts of one shape, pipeline size and ZeRO level. They share a grid, units and many passes."""

    def __init__(self, plain: Variant, prices: Prices) -> None:
        """`plain` is one of them with no recompute."""
        self._plain, self._prices, self._grid = plain, prices, Grid(plain.job)
        self._kernels = prices.topology.device.kernels
        self._any_layout = self._kernels.fp8_any_layout
        self._timer = Timer(prices, self._grid, packing=packing_for(plain.job, prices.seed))
        self._transformers: dict[Hashable, Transformer] = {}
        self._passes: dict[Hashable, _Cost] = {}
        self._units = cache(stage_units)

    def mean_state(self) -> Need:
        """The mean rank's weights, gradients and optimizer state, with the model cut as finely as can be."""
        workload = self._plain.job.workload
        units = _all_units(self._transformer(self._plain), self._plain.job)
        chunks = build_chunks(workload, 0, range(len(units)), [[unit] for unit in units])
        state = model_state(Sharding(workload, self._grid, self._any_layout), list(chunks.values()))
        return self._need(sum(each.bytes for each in state) // workload.parallel.pipeline)

    def paths_s(self, variant: Variant, outline: Outline) -> Floats:
        """As `Work.paths_s`, but with its recompute, its merged passes as they are, and its hosts."""
        chunks = self._chunks_by_rank(variant, outline.held)
        seconds, host_seconds, _, _ = self._costs(variant, outline, chunks)[:, :-1]
        paths: Floats = np.maximum((outline.own + outline.bubble) @ seconds, outline.own @ host_seconds)
        return paths

    def finishes_s(self, variant: Variant, outline: Outline) -> Floats:
        """For each of those paths, the reductions and the update on the rank where it ends."""

        @cache
        def seconds(rank: int) -> float:
            chunks = self._chunks(variant, outline.held[rank], rank)
            builder = _builder(variant.job, self._grid, rank, chunks, self._any_layout)
            return self._timer.seconds(tuple(step for task in builder.finish() for step in task.steps))[0]

        return np.array([seconds(rank) for rank in outline.ends])

    def of_passes(self, variant: Variant, outline: Outline, ranks: int) -> Need:
        """On the fullest of the first `ranks`, what is resident and the most that its passes add."""
        chunks, orders = self._chunks_by_rank(variant, outline.held[:ranks]), outline.orders[:ranks]
        _, _, rise, change = self._costs(variant, outline, chunks)
        added = (np.cumsum(change[orders], axis=1) + (rise - change)[orders]).max(axis=1)
        sharding = Sharding(variant.job.workload, self._grid, self._any_layout)
        for rank, own in enumerate(chunks):
            resident = resident_tensors(sharding, list(own.values()), int(self._kernels.workspace))
            added[rank] += sum(each.bytes for each in resident)
        return self._need(int(added.max()))

    def of_plan(self, job: Job) -> tuple[float, Need]:
        """Seconds and memory from the whole programs. On GPUs of one kind, the memory is exact."""
        programs, allocator = make_plan(job, self._kernels, self._prices.seed).programs, Allocator()
        need = most(*(self._need(allocator.peak(each), each.collectives) for each in programs.distinct))
        pipeline = [programs.at(rank) for rank in self._grid.groups("pp")[0]]
        return Timer(self._prices, self._grid).pipeline_seconds(pipeline), need

    def _transformer(self, variant: Variant) -> Transformer:
        if (key := (variant.layout.recompute.modules, variant.dropped)) not in self._transformers:
            self._transformers[key] = Transformer(variant.job.workload, self._prices.seed, self._any_layout)
        return self._transformers[key]

    def _chunks(self, variant: Variant, stages: Sequence[int], rank: int) -> dict[int, Chunk]:
        transformer, job = self._transformer(variant), variant.job
        units = [self._units(transformer, job.stages[stage], rank, 0) for stage in stages]
        return build_chunks(job.workload, rank, stages, units)

    def _chunks_by_rank(self, variant: Variant, held: Sequence[Sequence[int]]) -> list[dict[int, Chunk]]:
        return [self._chunks(variant, stages, rank) for rank, stages in enumerate(held)]

    def _costs(self, variant: Variant, outline: Outline, chunks: Sequence[dict[int, Chunk]]) -> Floats:
        """A row for each field of `_Cost`. A column for each kind of pass, and one more; zeros if its rank
        is past the chunks."""
        costs = np.zeros((len(outline.kinds) + 1, len(_Cost._fields)))
        for number, (rank, first, last) in enumerate(outline.kinds):
            if rank >= len(chunks):
                break
            own = {action.stage: chunks[rank][action.stage] for action in parts(first)}
            work = tuple([(a.kind, *[each.work for each in own[a.stage].modules]) for a in parts(first)])
            if (cost := self._passes.get(key := (work, variant.dropped))) is None:
                builder = _builder(variant.job, self._grid, rank, own, self._any_layout)
                cost = self._passes[key] = self._cost(builder, (first, last))
            costs[number] = cost
        return costs.T

    def _cost(self, builder: ProgramBuilder, passes: Sequence[Pass]) -> _Cost:
        """The least of these passes, with inputs that arrive just in time and outputs that leave at once."""
        arriving = leaving = 0
        for stage, kind, _ in parts(passes[0]):
            if (units := builder.chunks[stage].units) and kind != "W":
                ends = units[0].input_bytes, units[-1].output_bytes
                arriving, leaving = arriving + ends[kind != "F"], leaving + ends[kind == "F"]
        costs = []
        for steps in builder.steady_passes(passes):
            rise, change = Allocator().swing(steps)
            costs.append((*self._timer.seconds(_blocks(steps)), arriving + rise, arriving + change - leaving))
        return _Cost(*map(min, zip(*costs, strict=True)))

    def _need(self, peak: int, collectives: Iterable[Collective] = ()) -> Need:
        """Where GPUs differ, as much as would leave the largest with the most that any would have spare."""
        workload, topology, devices = self._plain.job.workload, self._prices.topology, self._prices.devices
        gib = min(
            peak / GIB
            + (self._prices.capacity_gib - device.memory / GIB)
            + sum(overhead_gib(workload, topology, device, collectives, peak).values())
            for device in devices
        )
        return Need(gib, gib + MEMORY_ERROR * peak / GIB)
