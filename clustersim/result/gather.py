"""Turns the engine's timelines and the plan's memory into a result."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from clustersim.engine.clock import TICKS_PER_SECOND
from clustersim.engine.folding import Classes
from clustersim.engine.inputs import Rank
from clustersim.engine.timeline import Timeline
from clustersim.model.counts import count_parameters, flops_per_token
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import MemoryKind, collectives_of
from clustersim.plan.memory import MemoryReplay
from clustersim.plan.plan import Plan, RankPlan
from clustersim.plan.resident import registered_bytes
from clustersim.result.assumptions import name_assumptions
from clustersim.result.rank import RankResult
from clustersim.result.result import Result, StageResult, Straggler
from clustersim.spec.topology import Topology
from clustersim.spec.units import GIB

_STRAGGLERS_NAMED = 5
_NOTABLE_WAIT = 1e-3  # of the step
_SAME_TIME = 1e-9  # ranks whose times differ by less are tied, and the lowest stands for them


def gather_result(
    plan: Plan,
    topology: Topology,
    ranks: Sequence[Rank],
    classes: Classes,
    timelines: Sequence[Timeline],
    warnings: list[str],
) -> Result:
    job, workload = plan.job, plan.job.workload
    step_ticks = max(timeline.task_ends[-1] for timeline in timelines)
    step = step_ticks / TICKS_PER_SECOND
    simulated = {
        rank.number: RankResult(plan.variants[plan.variant_of_rank[rank.number]], timeline, step_ticks)
        for rank, timeline in zip(ranks, timelines, strict=True)
    }
    by_class, replay = list(simulated.values()), MemoryReplay()
    stages = tuple(
        _stage(plan, topology, number, simulated, replay) for number in range(workload.parallel.pipeline)
    )
    tokens = job.global_batch * workload.batch.sequence
    flops_per_gpu = flops_per_token(workload) * tokens / step / job.gpus
    parameters, active_parameters = count_parameters(plan.transformer)
    dropped = [routing.dropped for routing in plan.transformer.routing.values()]
    required, capacity = max(stage.required_gib for stage in stages), topology.device.memory / GIB
    return Result(
        gpus=job.gpus,
        data_parallel=job.replicas,
        microbatches=job.microbatches,
        global_batch=job.global_batch,
        parameters=parameters,
        active_parameters=active_parameters,
        step_time_s=step,
        tokens_per_s=tokens / step,
        tflops_per_gpu=flops_per_gpu / 1e12,
        mfu=flops_per_gpu / topology.device.bf16,
        fits=required <= capacity,
        peak_allocated_gib=max(stage.peak_allocated_gib for stage in stages),
        required_gib=required,
        capacity_gib=capacity,
        dropped_token_fraction=sum(dropped) / max(len(dropped), 1),
        simulated_ranks=len(ranks),
        stages=stages,
        stragglers=_stragglers(ranks, by_class, step),
        assumptions=name_assumptions(topology, ranks),
        warnings=tuple(warnings),
        workload=workload,
        topology=topology,
        _plan=plan,
        _ranks=[by_class[index] for index in classes.of.tolist()],
    )


def _stage(
    plan: Plan, topology: Topology, number: int, simulated: dict[int, RankResult], replay: MemoryReplay
) -> StageResult:
    compute = {rank: result.compute_s for rank, result in simulated.items() if result.pipeline_rank == number}
    most = max(compute.values())
    rank = min(rank for rank, seconds in compute.items() if seconds >= most * (1 - _SAME_TIME))
    busiest = simulated[rank]

    variants = (variant for variant in plan.variants if variant.pipeline_rank == number)
    fullest = max(variants, key=lambda variant: replay.peak(variant.resident, variant.program))
    memory = replay.profile(fullest.resident, fullest.program)
    by_kind: dict[str, float] = dict.fromkeys(get_args(MemoryKind), 0.0)
    by_name: dict[str, float] = defaultdict(float)
    for (kind, name), size in memory.at_peak.items():
        by_kind[kind] += size / GIB
        by_name[name] += size / GIB
    overhead = _overhead_gib(plan, topology, fullest, memory.peak)
    return StageResult(
        rank=rank,
        layers=fullest.layers,
        peak_allocated_gib=memory.peak / GIB,
        required_gib=memory.peak / GIB + sum(overhead.values()),
        memory_gib=by_kind,
        overhead_gib=overhead,
        tensors_gib=dict(sorted(by_name.items(), key=lambda item: -item[1])),
        compute_s=busiest.compute_s,
        exposed_comm_s=busiest.exposed_comm_s,
        idle_s=busiest.idle_s,
        compute_by_kind_s=busiest.compute_by_kind_s,
        exposed_by_axis_s=busiest.exposed_by_axis_s,
        idle_by_cause_s=busiest.idle_by_cause_s,
    )


def _overhead_gib(plan: Plan, topology: Topology, variant: RankPlan, peak: int) -> dict[str, float]:
    communicators = {collective.group for collective in collectives_of(variant.program)} - {"self"}
    communication = len(communicators) * topology.collectives.memory_per_communicator
    return {
        "allocator_slack": peak * topology.device.allocator_slack / GIB,
        "context": topology.device.context_memory / GIB,
        "communication": (communication + registered_bytes(plan.job.workload)) / GIB,
    }


def _stragglers(ranks: Sequence[Rank], results: Sequence[RankResult], step: float) -> tuple[Straggler, ...]:
    longest: dict[int, float] = defaultdict(float)
    for rank, result in zip(ranks, results, strict=True):
        waited: dict[int, float] = defaultdict(float)
        for _, op, late, _, seconds in result.totals:
            if late is None or not isinstance(op, Collective) or op.joins_stages:
                continue
            # A rank that is late without being slower, or having more to do, was itself held up.
            busier = ranks[late].program is not rank.program and results[late].compute_s > result.compute_s
            if busier or ranks[late].speed < rank.speed:
                waited[late] += seconds
        for late, seconds in waited.items():
            longest[late] = max(longest[late], seconds)
    worst = sorted(longest.items(), key=lambda item: -item[1])[:_STRAGGLERS_NAMED]
    return tuple(
        Straggler(ranks[late].number, seconds) for late, seconds in worst if seconds > _NOTABLE_WAIT * step
    )
