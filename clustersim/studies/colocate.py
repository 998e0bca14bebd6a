"""`colocate`: several jobs on one fabric, each stepping on at its own pace."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from clustersim.engine.inputs import Progress
from clustersim.engine.record import TICKS_PER_SECOND
from clustersim.engine.run import Engine
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.placement import place
from clustersim.ops.collectives import Collective, Communicator, CommunicatorName
from clustersim.ops.steps import Programs, RankProgram, Sync, Task, blocking
from clustersim.plan.grid import Grid
from clustersim.plan.idle import idle_in_plan
from clustersim.plan.plan import Plan, make_plan
from clustersim.result.assumptions import describe_trust, name_assumptions
from clustersim.result.gather import gather_stages
from clustersim.result.network_use import carried
from clustersim.result.timeline import Timeline, figures_of, plain
from clustersim.result.uncertainty import Uncertainty, is_tight, uncertainty
from clustersim.simulation.run import Options, collector_paused, run_programs
from clustersim.simulation.simulate import check_hardware, own_topology
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, check_seed, did_you_mean, require
from clustersim.spec.faults import Faults
from clustersim.spec.job import Job, job_for
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload

Placement = Literal["packed", "interleaved"]

_STEPS_AVERAGED = 6  # of the slowest job. The first is left out, since all jobs begin that one together
_SPARE_STEPS = 1.15  # how much longer the others are kept running than they are expected to be needed
_SAME_TIME = 1e-9  # the accuracy of folding
_BARRIER = Collective(
    "step boundary",
    "all_reduce",
    "world",
    0,
    stream="barrier",
    axis="data",
    joins_stages=True,
    issued_by="nobody",
    seconds=0.0,
)
# A step is timed until its last rank is done, as `simulate` times it.
_STEP_BOUNDARY = Task("step boundary", (*blocking(_BARRIER), Sync()))


@dataclass(frozen=True)
class ColocatedJob:
    workload: str
    gpus: int
    first_rank: int  # in the timeline, where the jobs' ranks follow one another
    nodes: tuple[int, ...]
    fits: bool  # in memory
    steps: int  # that were averaged
    step_time_s: float
    alone_step_time_s: float  # on the same GPUs, with the other jobs idle
    slowdown: float
    step_time_range_s: tuple[float, float]  # beside the others
    tight: bool  # it fits, but by less than our error
    uncovered: tuple[str, ...]  # what it has that no measured step had
    assumptions: tuple[str, ...]  # of its range


@dataclass(frozen=True)
class SharedLinks:
    """The links of one tier, counted by direction, that carry the traffic of the same jobs."""

    tier: str
    jobs: tuple[int, ...]  # by their place in the list
    links: int
    busiest: str
    mean_use: float  # of that one
    can_saturate: bool  # False if each is as wide as all that feeds it


@dataclass(frozen=True)
class Colocation:
    """`to_dict` gives what `clustersim colocate --json` prints."""

    topology: str
    placement: str
    jobs: tuple[ColocatedJob, ...]
    shared_links: tuple[SharedLinks, ...]
    trust: dict[str, str]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    engine: str
    timeline: Timeline = field(repr=False)  # of all the jobs, over all their steps

    def to_dict(self) -> dict[str, Any]:
        return plain(self) | {"jobs": [figures_of(job) for job in self.jobs]}


@collector_paused()
def colocate(
    workloads: Sequence[Workload],
    topology: Topology | None = None,
    *,
    gpus: Sequence[int | None] | None = None,
    placement: Placement = "packed",
    seed: int = 0,
    engine: Engine = "auto",
    progress: Progress | None = None,
) -> Colocation:
    """Run jobs side by side, and find what each loses to the others.

    `gpus` has a count for each job, and defaults to their own; `topology` defaults to the first one's. Packed
    jobs take GPUs one after another, and interleaved ones are dealt whole nodes in turn.
    """
    is_listed = isinstance(workloads, Sequence) and all(isinstance(each, Workload) for each in workloads)
    require(is_listed, "workloads", "must be a list of what load_workload returns")
    require(isinstance(topology, Topology | None), "topology", "must be what load_topology returns")
    require(isinstance(gpus, Sequence | None), "gpus", "must be a list, with a count for each job")
    require(len(workloads) >= 2, "workloads", "colocation takes two jobs or more; use run for one")
    counts = gpus or [None] * len(workloads)
    require(
        len(counts) == len(workloads),
        "gpus",
        f"has {len(counts)} for {len(workloads)} jobs; give one for each",
    )
    known = ("packed", "interleaved")
    require(placement in known, "placement", f"{placement!r} is unknown; {did_you_mean(placement, known)}")
    check_seed(seed)
    topology, names = topology or own_topology(workloads[0]), _distinct_names(workloads)
    jobs, plans, warnings = [], [], list(topology.warnings)
    for name, workload, count in zip(names, workloads, counts, strict=True):
        with blaming(name):
            jobs.append(job_for(workload, count))
    gpu_of_rank = _place(jobs, names, topology, placement, seed)
    firsts = list(accumulate((job.gpus for job in jobs), initial=0))
    for name, job, first in zip(names, jobs, firsts, strict=False):
        with blaming(name):
            own = check_hardware(job.workload, topology, gpu_of_rank[first : first + job.gpus])
            plans.append(make_plan(job, topology.device.kernels, seed))
        warnings += [f"{name}: {each}" for each in (*job.workload.warnings, *idle_in_plan(plans[-1]), *own)]

    def run(steps: Sequence[int]) -> tuple[Timeline, list[Sequence[int]]]:
        """Also gives when each job's steps end, in ticks."""
        programs = _merge(plans, names, firsts, steps)
        timeline = run_programs(
            programs, topology, gpu_of_rank, Faults(), Options(seed, progress=progress, engine=engine)
        )
        records, classes = timeline.internals.outcome.records, timeline.internals.classes.of
        ends = [records[classes[first]].task_ends for first in firsts[:-1]]
        return timeline, [
            own[len(own) // n - 1 :: len(own) // n] if n else [] for own, n in zip(ends, steps, strict=True)
        ]

    alone, fits, tight = [], [], []
    for number, plan in enumerate(plans):
        timeline, ends = run([2 * (other == number) for other in range(len(jobs))])
        alone.append(_mean_step_s(ends[number]))
        stages = gather_stages(plan, timeline, range(firsts[number], firsts[number + 1]))
        fits.append(all(stage.required_gib <= stage.capacity_gib for stage in stages))
        sizes = ((stage.required_gib, stage.peak_allocated_gib, stage.capacity_gib) for stage in stages)
        tight.append(fits[-1] and any(is_tight(*each) for each in sizes))
    warnings += [
        f"{name} does not fit in memory; its times assume enough"
        for name, ok in zip(names, fits, strict=True)
        if not ok
    ]

    together, window, margin = alone, list[Sequence[int]](), _SPARE_STEPS
    while min(map(len, window), default=0) <= _STEPS_AVERAGED:
        timeline, ends = run(_steps_needed(together, names, margin))
        # Only the steps count that end while every job is still running.
        window = [own[: bisect_right(own, min(each[-1] for each in ends))] for own in ends]
        together = [
            _mean_step_s(own if len(own) > 1 else whole) for own, whole in zip(window, ends, strict=True)
        ]
        margin *= _SPARE_STEPS

    together = [
        a if math.isclose(a, t, rel_tol=_SAME_TIME) else t for a, t in zip(alone, together, strict=True)
    ]
    node_of = timeline.internals.network_use.network.node_of[gpu_of_rank]
    spreads = [
        _uncertainty(plan, timeline, range(firsts[n], firsts[n + 1]), ends[n][-1], together[n])
        for n, plan in enumerate(plans)
    ]
    found = tuple(
        ColocatedJob(
            workload=names[n],
            gpus=job.gpus,
            first_rank=firsts[n],
            nodes=tuple(np.unique(node_of[firsts[n] : firsts[n + 1]]).tolist()),
            fits=fits[n],
            steps=len(window[n]) - 1,
            step_time_s=together[n],
            alone_step_time_s=alone[n],
            slowdown=together[n] / alone[n],
            step_time_range_s=spreads[n].range_s,
            tight=tight[n],
            uncovered=spreads[n].uncovered,
            assumptions=spreads[n].assumptions,
        )
        for n, job in enumerate(jobs)
    )
    busy_s = [len(own) * step for own, step in zip(ends, together, strict=True)]
    return Colocation(
        topology=topology.name,
        placement=placement,
        jobs=found,
        shared_links=tuple(_shared_links(timeline, firsts, busy_s)),
        trust=describe_trust(topology, crosses_nodes=any(len(job.nodes) > 1 for job in found)),
        assumptions=tuple(name_assumptions(topology, [plan.transformer for plan in plans])),
        warnings=(*warnings, *timeline.warnings),
        engine=timeline.engine,
        timeline=replace(timeline, name=" beside ".join(names)),
    )


def _uncertainty(plan: Plan, timeline: Timeline, ranks: range, end_ticks: int, step_s: float) -> Uncertainty:
    """Of a job's mean step. Its ranks' times are totals over all its steps, so their range is scaled."""
    all_steps_s = end_ticks / TICKS_PER_SECOND
    by_stage = [timeline.rank(stage.rank) for stage in gather_stages(plan, timeline, ranks)]
    spread = uncertainty(plan.job.workload, timeline, all_steps_s, by_stage)
    low, high = (end * step_s / all_steps_s for end in spread.range_s)
    return spread._replace(range_s=(low, high))


def _distinct_names(workloads: Sequence[Workload]) -> list[str]:
    repeats = len({workload.name for workload in workloads}) < len(workloads)
    return [each.name + f" #{number}" * repeats for number, each in enumerate(workloads, 1)]


def _place(
    jobs: Sequence[Job], names: Sequence[str], topology: Topology, placement: str, seed: int
) -> Indices:
    """The GPU of each rank of each job, one job after another."""
    listed, graph = topology.placement.gpus, topology.graph
    require(
        listed is None or placement == "packed", "placement.gpus", "already places every rank; use packed"
    )
    room = len(listed) if listed is not None else len(graph.gpus) if graph else limits.GPUS
    sizes, holder = [job.gpus for job in jobs], topology.name if listed is None else "placement.gpus"
    firsts = list(accumulate(sizes, initial=0))
    for name, size, others in zip(names, sizes, firsts, strict=False):
        if others + size > room:
            problem = f"needs {size:,} GPUs, but {holder} has {room:,}, of which other jobs hold {others:,}"
            raise InputError("gpus", f"{problem}; use fewer", name)

    width = room if listed is not None else topology.placement.gpus_per_node or topology.node.gpus
    nodes = (list(range(first, min(first + width, room))) for first in range(0, room, width))
    if graph and listed is None:
        node_of = Network(topology, room, seed).node_of
        nodes = (np.flatnonzero(node_of == node).tolist() for node in range(node_of.max() + 1))
    held = _deal(sizes, nodes, placement)
    for name, size, own in zip(names, sizes, held, strict=True):
        if len(own) < size and placement == "interleaved":
            problem = f"needs {size:,} GPUs, but is dealt only {len(own):,} in whole nodes of {holder}"
            raise InputError("gpus", f"{problem}; pack the jobs", name)
    if sum(map(len, held)) < firsts[-1]:  # there is no room to begin each on a new node
        held = [list(range(*bounds)) for bounds in pairwise(firsts)]
    order = topology.placement.order
    turns = [np.array(own)[Grid(job).turns(order)] for job, own in zip(jobs, held, strict=True)]
    return place(topology, np.concatenate(turns), seed)


def _deal(sizes: Sequence[int], nodes: Iterator[list[int]], placement: str) -> list[list[int]]:
    """Each job's GPUs, for as long as the nodes last."""
    held: list[list[int]] = [[] for _ in sizes]
    waiting, left = list(range(len(sizes))), list[int]()
    while waiting:
        job = waiting.pop(0)
        # A packed job shares a node with the one before it only if all of it fits there.
        if (placement == "interleaved" or len(left) < sizes[job]) and not (left := next(nodes, [])):
            break
        needed = sizes[job] - len(held[job])
        held[job], left = held[job] + left[:needed], left[needed:]
        if len(held[job]) < sizes[job]:
            waiting.insert(0 if placement == "packed" else len(waiting), job)
    return held


class _Shifted(dict[CommunicatorName, Communicator]):
    """A job's communicators, with its ranks counted from `first`."""

    def __init__(self, grid: Grid, first: int) -> None:
        self._grid, self._first = grid, first

    def __missing__(self, name: CommunicatorName) -> Communicator:
        self[name] = replace(self._grid[name], groups=self._grid[name].groups + self._first)
        return self[name]


def _merge(
    plans: Sequence[Plan], names: Sequence[str], firsts: Sequence[int], steps: Sequence[int]
) -> Programs:
    distinct: list[RankProgram] = []
    of_rank = []
    for plan, name, first, count in zip(plans, names, firsts, steps, strict=False):
        of_rank.append(plan.programs.of_rank + len(distinct))
        communicators = _Shifted(plan.grid, first)
        for program in plan.programs.distinct:
            tasks = (*program.tasks, _STEP_BOUNDARY) * count or (Task("idle", ()),)
            distinct.append(replace(program, tasks=tasks, communicators=communicators, job=name))
    return Programs(distinct, np.concatenate(of_rank))


def _mean_step_s(ends: Sequence[int]) -> float:
    return (ends[-1] - ends[0]) / (len(ends) - 1) / TICKS_PER_SECOND


def _steps_needed(step_s: Sequence[float], names: Sequence[str], margin: float) -> list[int]:
    slowest, fastest = max(step_s), min(step_s)
    require(
        slowest <= limits.STEP_RATIO * fastest,
        "workloads",
        f"a step of {names[step_s.index(slowest)]} is over {limits.STEP_RATIO:,} steps of "
        f"{names[step_s.index(fastest)]}, past the limit; give the quicker job a larger batch",
    )
    return [math.ceil((_STEPS_AVERAGED + 1) * margin * slowest / own) for own in step_s]


def _shared_links(
    timeline: Timeline, firsts: Sequence[int], busy_s: Sequence[float]
) -> Iterator[SharedLinks]:
    """`busy_s` is how long each job takes for all its steps, at the pace that it has beside the others."""
    network = timeline.internals.network_use.network
    use = np.zeros((len(busy_s), len(network.bandwidth)))
    for routed in timeline.internals.network_use.routed:
        job = bisect_right(firsts, routed.communicator.groups[0, 0]) - 1
        for link, _, cost in carried(routed):
            np.add.at(use[job], link, cost / network.bandwidth[link] / busy_s[job])
    alike: dict[tuple[int, tuple[int, ...]], list[int]] = defaultdict(list)
    for shared in np.flatnonzero(np.count_nonzero(use, axis=0) > 1).tolist():
        alike[int(network.tier_of_link[shared]), tuple(np.flatnonzero(use[:, shared]).tolist())].append(
            shared
        )
    for (tier, jobs), links in sorted(alike.items()):
        total = use[:, links].sum(axis=0)
        busiest, can_saturate = (
            network.name(links[total.round(12).argmax()]),
            network.can_saturate[links].any(),
        )
        yield SharedLinks(
            network.tiers[tier], jobs, len(links), busiest, float(total.max()), bool(can_saturate)
        )
