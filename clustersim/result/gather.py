"""Adds to a timeline what only a training step has: throughput, pipeline stages and memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from clustersim.ops.collectives import HOST_KINDS, Collective
from clustersim.ops.steps import MemoryKind
from clustersim.plan.memory import Allocator, registered_bytes
from clustersim.plan.plan import Plan
from clustersim.result.assumptions import describe_rooflines, describe_trust, name_assumptions, name_faults
from clustersim.result.rank import RankResult
from clustersim.result.result import Internals, Result, StageResult
from clustersim.result.timeline import Timeline
from clustersim.result.uncertainty import is_tight, uncertainty
from clustersim.spec.topology import Device, Topology
from clustersim.spec.units import GIB
from clustersim.spec.workload import Workload

_SAME_TIME = 1e-9  # ranks whose times differ by less are tied, and the lowest stands for them


def gather_result(plan: Plan, timeline: Timeline, warnings: Sequence[str]) -> Result:
    job, workload, topology, step = plan.job, plan.job.workload, timeline.topology, timeline.end_s
    classes, results = timeline.internals.classes, timeline.internals.results
    stages = gather_stages(plan, timeline, range(job.gpus))
    tightest = max(stages, key=lambda stage: stage.required_gib - stage.capacity_gib)

    tokens = job.global_batch * workload.batch.sequence
    attention_share = plan.packing.attention_share if plan.packing else 1.0
    flops = plan.transformer.flops_per_token(attention_share) * tokens / step
    peak_flops = sum(
        each.device.bf16 * size for each, size in zip(results, classes.size.tolist(), strict=True)
    )
    parameters, active_parameters = plan.transformer.count_parameters()
    drops = [routing.dropped for routing in plan.transformer.routing.values()]
    dropped = sum(drops) / max(len(drops), 1)
    spread = uncertainty(workload, timeline, step, [timeline.rank(stage.rank) for stage in stages])
    fits = tightest.required_gib <= tightest.capacity_gib
    return Result(
        gpus=job.gpus,
        data_parallel=job.replicas,
        microbatches=job.microbatches,
        global_batch=job.global_batch,
        parameters=parameters,
        active_parameters=active_parameters,
        step_time_s=step,
        healthy_step_time_s=timeline.healthy_end_s,
        slowdown=timeline.slowdown,
        tokens_per_s=tokens / step,
        tflops_per_gpu=flops / job.gpus / 1e12,
        mfu=flops / peak_flops,
        fits=fits,
        peak_allocated_gib=max(stage.peak_allocated_gib for stage in stages),
        required_gib=tightest.required_gib,
        capacity_gib=tightest.capacity_gib,
        dropped_token_fraction=dropped,
        simulated_ranks=timeline.simulated_ranks,
        stages=stages,
        stragglers=timeline.stragglers,
        critical_path=timeline.critical_path,
        tiers=timeline.tiers,
        busiest_links=timeline.busiest_links,
        groups=timeline.groups,
        unused_gpus=timeline.unused_gpus,
        trust=describe_trust(topology, crosses_nodes="fabric" in timeline.trust)
        | describe_rooflines(plan.transformer),
        assumptions=(
            *name_assumptions(topology, [plan.transformer]),
            *spread.assumptions,
            *name_faults(timeline.faults),
        ),
        warnings=(
            *warnings,
            *timeline.warnings,
            *_explain_padding(tightest),
            *_explain_rates(workload, results, flops / peak_flops, dropped),
        ),
        workload=workload,
        topology=topology,
        internals=Internals(plan, timeline),
        faults=timeline.faults,
        seed=timeline.seed,
        engine=timeline.engine,
        step_time_range_s=spread.range_s,
        tight=fits and any(is_tight(s.required_gib, s.peak_allocated_gib, s.capacity_gib) for s in stages),
        uncovered=spread.uncovered,
    )


def _explain_padding(stage: StageResult) -> Iterator[str]:
    if (padding := stage.tensors_gib.get("padding of gradients", 0)) > stage.tensors_gib.get("gradients", 0):
        yield (
            f"Muon's padding more than doubles the gradients, by {padding:.3g} GiB, since a stage has too "
            "few matrices for its data-parallel ranks; try optimizer.muon_layout compact"
        )


def _explain_rates(
    workload: Workload, ranks: Sequence[RankResult], mfu: float, dropped: float
) -> Iterator[str]:
    if workload.precision.dtype == "fp32" and not all(each.device.fp32 for each in ranks):
        yield (
            "fp32 GEMMs are timed at a sixteenth of the 16-bit peak. Transformer Engine runs them in TF32, "
            "at up to half of it; for that, set topology.device.fp32 to the TF32 peak"
        )
    if mfu > 1:
        causes = {
            "Megatron's count of FLOPs includes the scores that sliding windows skip": any(
                workload.model.windows()
            ),
            "Megatron's count of FLOPs takes sparse attention for dense": workload.model.sparse_attention,
            "Megatron's count of FLOPs includes the tokens that experts drop": dropped,
            "it is a share of the 16-bit peak, and quantised GEMMs run faster": workload.precision.quantised,
        }
        reasons = [cause for cause, holds in causes.items() if holds]
        otherwise = "the topology's rates or measured kernels exceed device.bf16, so check them"
        yield f"MFU is above 1: {'; '.join(reasons) or otherwise}"


def gather_stages(plan: Plan, timeline: Timeline, ranks: range) -> tuple[StageResult, ...]:
    """Of the job that has these ranks of the timeline."""
    workload, allocator = plan.job.workload, Allocator()
    by_stage: list[dict[int, RankResult]] = [{} for _ in range(workload.parallel.pipeline)]
    simulated = timeline.internals.classes.first.tolist()
    for rank, result in zip(simulated, timeline.internals.results, strict=True):
        if rank in ranks:
            by_stage[result.pipeline_rank][rank] = result
    return tuple(
        _stage(workload, timeline.topology, own, allocator, plan.layers_on(stage))
        for stage, own in enumerate(by_stage)
    )


def _stage(
    workload: Workload, topology: Topology, ranks: dict[int, RankResult], allocator: Allocator, layers: int
) -> StageResult:
    most = max(result.compute_s for result in ranks.values())
    rank = min(rank for rank, result in ranks.items() if result.compute_s >= most * (1 - _SAME_TIME))
    busiest = ranks[rank]

    fullest_rank = max(
        ranks, key=lambda rank: allocator.peak(ranks[rank].program) - ranks[rank].device.memory
    )
    fullest = ranks[fullest_rank]
    memory = allocator.profile(fullest.program)
    by_kind: dict[str, float] = dict.fromkeys(get_args(MemoryKind), 0.0)
    by_name: dict[str, float] = defaultdict(float)
    for (kind, name), size in memory.at_peak.items():
        by_kind[kind] += size / GIB
        by_name[name] += size / GIB
    overhead = overhead_gib(workload, topology, fullest.device, fullest.program.collectives, memory.peak)
    return StageResult(
        rank=rank,
        fullest_rank=fullest_rank,
        layers=layers,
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
    workload: Workload, topology: Topology, device: Device, collectives: Iterable[Collective], peak: int
) -> dict[str, float]:
    """What a GPU needs beyond the peak that PyTorch's allocator counts."""
    # One that takes no time, as between the steps of colocated jobs, is ours and not NCCL's.
    communicators = {each.group for each in collectives if each.kind not in HOST_KINDS and each.seconds != 0}
    communication = len(communicators) * topology.collectives.memory_per_communicator
    return {
        "allocator_slack": peak * device.allocator_slack / GIB,
        "context": device.context_memory / GIB,
        "communication": (communication + registered_bytes(workload)) / GIB,
    }
