"""Changes of settings that might help a job. None alters the model, the global batch or the precision."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from clustersim.result.bottleneck import mean_split
from clustersim.result.result import Result
from clustersim.spec.patterns import spell_layout
from clustersim.spec.stages import even_chunk_counts, split_layers
from clustersim.spec.workload import Workload

# Rough shares of a part of the step that a change can win back. They decide only what is worth simulating.
_MOST, _SOME, _LITTLE = 0.8, 0.3, 0.03
_ROUND_ROBIN = ("1f1b", "interleaved", "gpipe", "zb_h1", "zb_interleaved")  # stage s is on rank s % ranks


class Change(NamedTuple):
    """It need not be legal, or new: `advise` drops those that are not."""

    summary: str
    settings: dict[str, object]
    at_stake_s: float = 0.0


def for_speed(result: Result) -> list[Change]:
    """Those with the most time at stake come first."""
    stages = result.stages
    compute = defaultdict(float, mean_split([stage.compute_by_kind_s for stage in stages]))
    exposed = defaultdict(float, mean_split([stage.exposed_by_axis_s for stage in stages]))
    idle = mean_split([stage.idle_by_cause_s for stage in stages])
    changes = [
        *_for_compute(result, compute, idle["host"]),
        *_for_communication(result, exposed, idle["host"]),
        *_for_bubble(result, idle["pipeline"], exposed["pipeline"]),
    ]
    return sorted(changes, key=lambda change: -change.at_stake_s)


def for_memory(result: Result) -> Iterator[Change]:
    workload, recompute = result.workload, result.workload.recompute
    zero, micro, tensor = workload.data_parallel.zero, workload.batch.micro, workload.parallel.tensor
    if tensor > 1:
        yield Change("Use sequence parallelism", {"parallel.sequence": True})
    if zero == 0 and result.data_parallel * workload.parallel.context > 1:
        yield Change("Shard the optimizer state (ZeRO-1)", {"data_parallel.zero": 1})
    yield Change("Use the smallest microbatch", _microbatch(result, 1))
    if micro > 2:
        yield Change("Halve the microbatch", _microbatch(result, micro // 2))
    yield Change("Fuse the loss", {"fusion.cross_entropy": "te"})
    if workload.fusion.attention == "unfused":
        yield Change("Fuse attention", {"fusion.attention": "auto"})
    if recompute.mode != "full":
        already = recompute.modules if recompute.mode == "selective" else ()
        modules = tuple(dict.fromkeys((*already, "moe" if workload.model.moe else "mlp")))
        yield Change("Recompute the MLPs", {"recompute.mode": "selective", "recompute.modules": modules})
        yield Change("Recompute half of the layers", _half_recomputed(workload))
    full: dict[str, object] = {"recompute.mode": "full", "recompute.method": "uniform", "recompute.layers": 1}
    yield Change("Recompute every layer", full)
    yield Change("Recompute every layer, in the smallest microbatch", full | _microbatch(result, 1))
    if result.data_parallel > 1:
        yield Change("Double tensor parallelism", _tensor(result, 2 * tensor) | {"parallel.sequence": True})
        yield Change("Shard the weights too (ZeRO-3)", {"data_parallel.zero": 3})
        everything = full | _microbatch(result, 1) | {"data_parallel.zero": 3}
        yield Change("Recompute every layer, and shard the weights too", everything)


def _for_compute(result: Result, compute: dict[str, float], host: float) -> Iterator[Change]:
    workload, small = result.workload, compute["memory_bound"] + host
    fusions = ["activation", "norm", "bias_dropout", "grad_accumulation"]
    fusions += ["rope"] * (workload.model.positions == "rope")
    fusions += ["permute", "router"] * (workload.model.moe is not None)
    yield Change("Fuse the small kernels", {f"fusion.{name}": True for name in fusions}, _SOME * small)
    yield Change("Fuse the loss", {"fusion.cross_entropy": "te"}, _SOME * small)
    yield Change("Use the device's fastest attention", {"fusion.attention": "auto"}, _SOME * small)
    yield Change("Group the experts' GEMMs", {"experts.grouped_gemm": True}, _SOME * compute["gemm"])
    yield Change("Skip the checks for NaN", {"framework.nan_check": False}, _SOME * host)
    larger = _microbatch(result, 2 * workload.batch.micro)
    yield Change("Double the microbatch", larger, _LITTLE * compute["gemm"] + _MOST * host)
    yield Change("Recompute nothing", {"recompute.mode": "none"}, compute["recompute"])
    if workload.recompute.mode == "full" and workload.recompute.method == "uniform":
        yield Change(
            "Recompute only half of the layers", _half_recomputed(workload), compute["recompute"] / 2
        )


def _for_communication(result: Result, exposed: dict[str, float], host: float) -> Iterator[Change]:
    workload = result.workload
    tensor, data, expert = (_MOST * exposed[axis] for axis in ("tensor", "data", "expert"))
    beside: dict[str, object] = {"parallel.sequence": True, "overlap.tensor": True}
    yield Change("Overlap tensor-parallel communication", beside, tensor)
    yield Change("Use sequence parallelism", {"parallel.sequence": True}, _SOME * tensor)
    yield Change("Halve tensor parallelism", _tensor(result, workload.parallel.tensor // 2), tensor)

    zero = workload.data_parallel.zero
    beside = {"data_parallel.overlap_grad_reduce": True, "data_parallel.overlap_param_gather": zero > 0}
    yield Change("Overlap data-parallel communication", beside, data)
    yield Change("Shard the optimizer state alone (ZeRO-1)", {"data_parallel.zero": 1}, data)
    for exchange, words in (("ring", "in a ring"), ("all_to_all", "by all-to-all")):
        settings: dict[str, object] = {"parallel.context_exchange": exchange}
        yield Change(f"Exchange context {words}", settings, _MOST * exposed["context"])

    yield Change("Dispatch tokens with DeepEP", {"experts.dispatcher": "deepep"}, expert + _SOME * host)
    yield Change("Dispatch tokens by all-to-all", {"experts.dispatcher": "alltoall"}, _SOME * expert)
    yield Change("Overlap all-to-alls with another pass", {"overlap.experts": True}, expert)
    yield Change("Overlap all-to-alls with shared experts", {"overlap.shared_experts": True}, _SOME * expert)
    yield Change("Overlap all-to-alls with weight gradients", {"overlap.delay_wgrad": True}, _SOME * expert)


def _for_bubble(result: Result, bubble: float, sends: float) -> Iterator[Change]:
    workload, ranks = result.workload, len(result.stages)
    if ranks == 1:
        return
    chunks, schedule = len(split_layers(workload)) // ranks, workload.pipeline.schedule
    for more in sorted(count for count in even_chunk_counts(workload) if count > chunks)[:2]:
        yield Change(f"Use {more} virtual stages", {"pipeline.chunks": more}, bubble * (1 - chunks / more))
    if fewer := max((count for count in even_chunk_counts(workload) if count < chunks), default=0):
        yield Change("Use fewer virtual stages", {"pipeline.chunks": fewer}, _SOME * sends)
    yield Change("Halve the microbatch", _microbatch(result, workload.batch.micro // 2), bubble / 2)
    yield Change("Defer the head's weight gradient", {"overlap.defer_embedding_wgrad": True}, _SOME * bubble)
    yield Change("Overlap sends in warm-up and drain", {"pipeline.overlap_warmup": True}, _SOME * sends)
    if workload.pipeline.overlap is False:
        yield Change("Overlap sends with compute", {"pipeline.overlap": True}, _MOST * sends)
    if schedule in ("1f1b", "interleaved", "gpipe"):
        zero_bubble: dict[str, object] = {"pipeline.schedule": "zb_h1" if chunks == 1 else "zb_interleaved"}
        yield Change("Use a zero-bubble schedule", zero_bubble, _SOME * bubble)
    if schedule in _ROUND_ROBIN:
        yield from _balanced(result)


def _balanced(result: Result) -> Iterator[Change]:
    """Moves layers, one at a time, from the rank that computes most to the one that computes least."""
    stages, ranks = split_layers(result.workload), len(result.stages)
    layers, busy = [len(stage.layers) for stage in stages], [stage.compute_s for stage in result.stages]
    busiest_s, layer_s = max(busy), min(each.compute_s / each.layers for each in result.stages if each.layers)
    while max(busy) - min(busy) > (1 + _LITTLE) * layer_s:
        giver, taker = busy.index(max(busy)), busy.index(min(busy))
        source = max(reversed(range(giver, len(stages), ranks)), key=layers.__getitem__)
        if not layers[source]:
            break
        layers[source] -= 1
        layers[min(range(taker, len(stages), ranks), key=layers.__getitem__)] += 1
        busy[giver], busy[taker] = busy[giver] - layer_s, busy[taker] + layer_s

    settings: dict[str, object] = {
        "pipeline.layout": spell_layout(layers, result.workload.model.mtp_layers),
        **dict.fromkeys(("pipeline.first_rank_layers", "pipeline.last_rank_layers")),
        **dict.fromkeys(("pipeline.embedding_as_layer", "pipeline.loss_as_layer"), False),
    }
    yield Change("Balance the layers between stages", settings, busiest_s - max(busy))


def _half_recomputed(workload: Workload) -> dict[str, object]:
    half = max(len(stage.layers) for stage in split_layers(workload)) // 2
    return {"recompute.mode": "full", "recompute.method": "block", "recompute.layers": half}


# A global batch that is unset follows the microbatch and the replicas, so these two pin it.


def _tensor(result: Result, size: int) -> dict[str, object]:
    return {"parallel.tensor": size, "batch.total": result.global_batch}


def _microbatch(result: Result, size: int) -> dict[str, object]:
    changed = size != result.workload.batch.micro
    return {"batch.micro": size, "batch.total": result.global_batch} if changed else {}
