"""Settings with nothing to act on, where that shows only once the step is planned."""

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

from clustersim.ops.collectives import REDUCING_KINDS, Collective
from clustersim.ops.steps import flatten
from clustersim.plan.chunk import Checkpointed, Chunk, build_chunks
from clustersim.plan.passes import offloads_parts
from clustersim.plan.plan import Plan, stage_units
from clustersim.spec.actions import Overlapped
from clustersim.spec.checks import default_of, idle_without
from clustersim.spec.fields import as_typed
from clustersim.spec.rules import idle_settings


def idle_in_plan(plan: Plan) -> list[str]:
    """Warnings of settings that do nothing in this plan: once for a key, and never if it is dormant."""
    workload, warnings = plan.job.workload, dict[str, str]()
    for warning in (
        *idle_settings(workload),
        *_of_sizes(plan),
        *_of_routing(plan),
        *_of_recompute(plan),
        *_of_parts(plan),
    ):
        warnings.setdefault(warning.partition(" has no")[0], warning)
    for key, _, value in (entry.partition("=") for entry in workload.dormant):
        with suppress(AttributeError):  # its section is unset
            if as_typed(attrgetter(key)(workload)) == value:
                warnings.pop(key, None)
    return list(warnings.values())


def _of_sizes(plan: Plan) -> Iterator[str]:
    job, workload = plan.job, plan.job.workload
    overlap, data = workload.overlap, workload.data_parallel

    def idle(condition: object, needs: str, *keys: str) -> Iterator[str]:
        return idle_without(condition, needs, workload, *keys)

    replicated, replicas = plan.grid.size("dp_cp") > 1, "several data-parallel or context-parallel ranks"
    yield from idle(replicated, replicas, "data_parallel.average_in_collective")
    if workload.model.moe:
        yield from idle(replicated, replicas, "model.moe.expert_bias")
    is_shared = replicated or (plan.grid.size("expert_dp") > 1 and bool(plan.transformer.routing))
    if data.zero and not is_shared:
        yield f"data_parallel.zero has nothing to shard: it needs {replicas}"
    yield from idle(is_shared, replicas, "optimizer.muon_layout")
    if packing := plan.packing:
        yield from idle(
            packing.attention_share < 1 and workload.model.has("*"),
            "attention, and a document that ends within a sequence",
            "batch.lengths",
        )
        needs = "several replicas with several microbatches each, which differ in their attention"
        yield from idle(packing.can_balance, needs, "batch.balance")
    is_sharded = any(each.kind == "all_gather" and each.axis == "data" for each in _collectives(plan))
    gathers = ("data_parallel.overlap_param_gather", "data_parallel.align_param_gather")
    yield from idle(is_sharded or data.zero == 3, "weights that are sharded over several ranks", *gathers)
    checks = workload.framework.nan_check and workload.precision.dtype != "fp16"
    reductions = ("overlap_grad_reduce", "align_grad_reduce", "bucket_size", "buckets")
    needs = f"{replicas}, or gradients that are checked for NaN"
    yield from idle(
        is_shared or checks or data.zero > 1, needs, *(f"data_parallel.{key}" for key in reductions)
    )

    if overlap.defer_embedding_wgrad:
        needs = "a stage besides the first and the head's, which overlap.defer_embedding_wgrad reduces last"
        yield from idle(len(job.stages) > 2, needs, "data_parallel.align_grad_reduce")

    needs = "several pipeline ranks and several replicas"
    yield from idle(workload.parallel.pipeline > 1 and job.replicas > 1, needs, "parallel.order")
    is_deep = any(len(stage.layers) + len(stage.mtp_layers) > 1 for stage in job.stages)
    if workload.recompute.method == "interval":
        depths = [
            sum(len(job.stages[each].layers) + len(job.stages[each].mtp_layers) for each in stages)
            for stages in plan.schedule.stages_by_rank
        ]
        most, reached = max(depths), {rank for rank, n in enumerate(depths) if n >= workload.recompute.layers}
        if workload.recompute.layers > most:
            yield f"recompute.mode full recomputes nothing: recompute.layers exceeds a rank's {most} layers"
        spared = reached.difference(workload.recompute.only_ranks or ())
        yield from idle(spared, "to leave out a rank with a layer to recompute", "recompute.only_ranks")
    else:
        yield from idle(is_deep, "a stage of several layers", "recompute.method", "recompute.layers")
    needs = f"to be below the {job.microbatches} microbatches"
    yield from idle((overlap.deferral_limit or 0) < job.microbatches, needs, "overlap.deferral_limit")
    if overlap.experts or overlap.delay_wgrad:
        combines = any(isinstance(entry, Overlapped) for rank in plan.schedule.ranks for entry in rank)
        needs = "enough microbatches for a forward pass to run beside a backward one"
        yield from idle(combines, needs, "overlap.delay_wgrad")
        if overlap.experts and not combines:  # the host still pays for switching streams
            yield f"overlap.experts hides nothing: it needs {needs}"
    for axis in overlap.copy_engine:
        if not any(each.axis == axis and each.kind not in REDUCING_KINDS for each in _collectives(plan)):
            yield f"{axis} in overlap.copy_engine has no effect: no {axis} transfer of the job only copies"


def _of_routing(plan: Plan) -> Iterator[str]:
    workload, layers = plan.job.workload, plan.transformer.routing.values()
    needs = "to load the expert-parallel ranks unevenly, or to drop tokens"
    is_uneven = any(each.shares or each.dropped or any(each.copies_held) for each in layers)
    yield from idle_without(is_uneven, needs, workload, "routing.skew", "routing.counts")


def _of_parts(plan: Plan) -> Iterator[str]:
    workload, units = plan.job.workload, plan.transformer.built()
    scopes, present = workload.framework.cuda_graphs, {name for unit in units for name in unit.parts}
    for key, names in (("framework.cuda_graphs", scopes), ("offload.modules", workload.offload.modules)):
        for name in (name for name in names if name not in present and not name.startswith("full")):
            yield f"{name} in {key} has no effect: no layer has such a part of its own"
    places = ((chunk, place) for chunk in _chunks(plan) for place in range(len(chunk.modules)))
    if workload.offload.modules and not any(offloads_parts(workload, *each) for each in places):
        yield "offload.modules has no effect: before the last layer, no large tensor is saved by those alone"
    if not workload.model.moe or workload.experts.pad_to_capacity:
        return
    if "full_iteration" in scopes:
        yield (
            "framework.cuda_graphs full_iteration needs a dispatcher that never waits for token counts, so "
            "one is assumed; the spare room in its buffers is not counted"
        )
    elif whole := {"full", "moe"}.intersection(scopes):
        yield (
            f"{min(whole)} in framework.cuda_graphs leaves out dispatch, experts and combine: the host waits "
            "for their token counts, unless experts.pad_to_capacity"
        )


def _of_recompute(plan: Plan) -> Iterator[str]:
    workload, layers = plan.job.workload, plan.transformer.routing.values()
    limits = (f"recompute.{name}" for name in ("only_layers", "only_ranks", "token_threshold"))
    within = " and ".join(key for key in limits if default_of(workload, key)[1])
    if (
        within
        and workload.recompute.mode == "selective"
        and not any(unit.recomputes for unit in plan.transformer.built())
    ):
        yield f"recompute.mode selective recomputes nothing: none of recompute.modules runs within {within}"
    if workload.recompute.early_stop and workload.recompute.mode == "full":
        needs = "a recomputed layer whose last kernel saves nothing"
        yield from idle_without(_stops_early(plan), needs, workload, "recompute.early_stop")
    if threshold := workload.recompute.token_threshold:
        ranks, modules = range(workload.parallel.expert), workload.recompute.modules
        # A whole MoE block is recomputed by all of a group if its busiest GPU is above the threshold.
        deciding = min if {"experts", "moe_act"}.intersection(modules) else max
        least = min((deciding(map(each.received, ranks)) for each in layers), default=0)
        if (least := least * workload.expert_tensor) > threshold:
            yield f"recompute.token_threshold has no effect: it needs to be {least} or more to spare a layer"


def _chunks(plan: Plan) -> Iterator[Chunk]:
    job = plan.job
    for rank, stages in enumerate(plan.schedule.stages_by_rank):
        units = [stage_units(plan.transformer, job.stages[stage], rank, 0) for stage in stages]
        yield from build_chunks(job.workload, rank, stages, units).values()


def _stops_early(plan: Plan) -> bool:
    works = (module.work for chunk in _chunks(plan) for module in chunk.modules)
    last_layers = {work.units[-1] for work in works if isinstance(work, Checkpointed)}
    return any(
        flatten(each.steps("needed recompute")) != flatten(each.steps("recompute")) for each in last_layers
    )


def _collectives(plan: Plan) -> Iterator[Collective]:
    return (each for program in plan.programs.distinct for each in program.collectives)
