"""Turns the engine's timelines and the plan's memory into a result."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, get_args

from clustersim.engine.clock import TICKS_PER_SECOND
from clustersim.engine.folding import Classes
from clustersim.engine.timeline import Timeline
from clustersim.hardware.caveats import routing_warnings
from clustersim.hardware.network import Network
from clustersim.model.counts import count_parameters, flops_per_token
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import MemoryKind
from clustersim.plan.memory import MemoryReplay
from clustersim.plan.plan import Plan, RankPlan
from clustersim.plan.resident import registered_bytes
from clustersim.result.assumptions import describe_trust, name_assumptions
from clustersim.result.network_use import NetworkUse, Routed
from clustersim.result.rank import RankResult
from clustersim.result.result import Internals, Result, StageResult, Straggler
from clustersim.spec.faults import Faults
from clustersim.spec.topology import Device, Topology
from clustersim.spec.units import GIB
from clustersim.spec.workload import Workload

_STRAGGLERS_NAMED = 5
_NOTABLE_WAIT = 1e-3  # of the step
_SAME_TIME = 1e-9  # ranks whose times differ by less are tied, and the lowest stands for them


class Run(NamedTuple):
    """A finished simulation. The last four have an item for each class of ranks."""

    plan: Plan
    network: Network
    faults: Faults
    families: Sequence[Routed]
    classes: Classes
    ranks: Sequence[int]
    speeds: Sequence[float]  # the lowest in the step, and 0 if the host pauses
    devices: Sequence[Device]
    timelines: Sequence[Timeline]


def gather_result(run: Run) -> Result:
    plan, topology = run.plan, run.network.topology
    job, workload = plan.job, plan.job.workload
    step_ticks = max(timeline.task_ends[-1] for timeline in run.timelines)
    step = step_ticks / TICKS_PER_SECOND
    simulated = {
        rank: RankResult(plan.of_rank(rank), device, timeline, step_ticks)
        for rank, device, timeline in zip(run.ranks, run.devices, run.timelines, strict=True)
    }
    by_class, replay = list(simulated.values()), MemoryReplay()
    by_stage: list[dict[int, RankResult]] = [{} for _ in range(workload.parallel.pipeline)]
    for number, result in simulated.items():
        by_stage[result.pipeline_rank][number] = result
    stages = tuple(_stage(workload, topology, ranks, replay) for ranks in by_stage)
    tightest = max(stages, key=lambda stage: stage.required_gib - stage.capacity_gib)

    tokens = job.global_batch * workload.batch.sequence
    flops = flops_per_token(workload) * tokens / step
    peak_flops = sum(
        device.bf16 * size for device, size in zip(run.devices, run.classes.size.tolist(), strict=True)
    )
    parameters, active_parameters = count_parameters(plan.transformer)
    dropped = [routing.dropped for routing in plan.transformer.routing.values()]
    every_rank = [by_class[index] for index in run.classes.of.tolist()]
    use = NetworkUse(run.network, run.families, every_rank, step)
    return Result(
        gpus=job.gpus,
        data_parallel=job.replicas,
        microbatches=job.microbatches,
        global_batch=job.global_batch,
        parameters=parameters,
        active_parameters=active_parameters,
        step_time_s=step,
        healthy_step_time_s=step,
        slowdown=1.0,
        tokens_per_s=tokens / step,
        tflops_per_gpu=flops / job.gpus / 1e12,
        mfu=flops / peak_flops,
        fits=tightest.required_gib <= tightest.capacity_gib,
        peak_allocated_gib=max(stage.peak_allocated_gib for stage in stages),
        required_gib=tightest.required_gib,
        capacity_gib=tightest.capacity_gib,
        dropped_token_fraction=sum(dropped) / max(len(dropped), 1),
        simulated_ranks=len(simulated),
        stages=stages,
        stragglers=_stragglers(run, by_class, step),
        critical_path=(),
        tiers=use.tiers,
        busiest_links=use.busiest_links,
        groups=use.groups,
        unused_gpus=run.network.gpus - job.gpus,
        trust=describe_trust(topology, crosses_nodes=bool(run.network.node_of.any())),
        assumptions=name_assumptions(topology, run.faults),
        warnings=(
            *_unused_algorithm(topology, run.families),
            *routing_warnings(run.network),
            *_late_windows(run.faults, step),
        ),
        workload=workload,
        topology=topology,
        internals=Internals(plan, every_rank, use, dict(zip(run.ranks, run.timelines, strict=True))),
    )


def _stage(
    workload: Workload, topology: Topology, ranks: dict[int, RankResult], replay: MemoryReplay
) -> StageResult:
    most = max(result.compute_s for result in ranks.values())
    rank = min(rank for rank, result in ranks.items() if result.compute_s >= most * (1 - _SAME_TIME))
    busiest = ranks[rank]

    peak = cache(lambda plan: replay.peak(plan.resident, plan.program))
    fullest_rank = max(ranks, key=lambda rank: peak(ranks[rank].plan) - ranks[rank].device.memory)
    fullest = ranks[fullest_rank]
    memory = replay.profile(fullest.plan.resident, fullest.plan.program)
    by_kind: dict[str, float] = dict.fromkeys(get_args(MemoryKind), 0.0)
    by_name: dict[str, float] = defaultdict(float)
    for (kind, name), size in memory.at_peak.items():
        by_kind[kind] += size / GIB
        by_name[name] += size / GIB
    overhead = overhead_gib(workload, topology, fullest.device, fullest.plan, memory.peak)
    return StageResult(
        rank=rank,
        fullest_rank=fullest_rank,
        layers=fullest.plan.layers,
        peak_allocated_gib=memory.peak / GIB,
        required_gib=memory.peak / GIB + sum(overhead.values()),
        capacity_gib=fullest.device.memory / GIB,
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


def overhead_gib(
    workload: Workload, topology: Topology, device: Device, plan: RankPlan, peak: int
) -> dict[str, float]:
    """What a GPU needs beyond the peak that PyTorch's allocator counts."""
    communicators = {collective.group for collective in plan.collectives} - {"self"}
    communication = len(communicators) * topology.collectives.memory_per_communicator
    return {
        "allocator_slack": peak * device.allocator_slack / GIB,
        "context": device.context_memory / GIB,
        "communication": (communication + registered_bytes(workload)) / GIB,
    }


def _unused_algorithm(topology: Topology, families: Sequence[Routed]) -> list[str]:
    asked = topology.collectives.algorithm
    ran = (algorithm.name for family in families for each in family.algorithms.values() for algorithm in each)
    if asked == "auto" or any(name.startswith(asked) for name in ran):
        return []
    return [f"collectives.algorithm {asked} suits none of this job's collectives, so it had no effect"]


def _late_windows(faults: Faults, step: float) -> list[str]:
    late = (window.start for window in faults.windows if window.start >= step)
    return [f"the fault at {start:g} s has no effect: the step is over at {step:.4g} s" for start in late]


def _stragglers(run: Run, results: Sequence[RankResult], step: float) -> tuple[Straggler, ...]:
    pace = [speed * result.device.bf16 for speed, result in zip(run.speeds, results, strict=True)]
    alone = run.plan.job.gpus == run.plan.job.workload.parallel.pipeline
    longest: dict[int, float] = defaultdict(float)
    for own, result in enumerate(results):
        waited: dict[int, float] = defaultdict(float)
        for _, op, late, _, seconds in result.totals:
            # Stages wait for one another in any pipeline, so that counts only if no one else can wait.
            if late is None or not isinstance(op, Collective) or (op.joins_stages and not alone):
                continue
            # A rank that is late without being slower, or having more to do, was itself held up.
            other = results[late]
            busier = (
                other.plan is not result.plan and other.compute_s > result.compute_s and not op.joins_stages
            )
            if busier or pace[late] < pace[own]:
                waited[late] += seconds
        for late, seconds in waited.items():
            longest[late] = max(longest[late], seconds)
    worst = sorted(longest.items(), key=lambda item: -item[1])[:_STRAGGLERS_NAMED]
    return tuple(
        Straggler(run.ranks[late], seconds) for late, seconds in worst if seconds > _NOTABLE_WAIT * step
    )
